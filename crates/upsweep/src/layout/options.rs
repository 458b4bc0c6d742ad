//! What a call asks for, apart from its arrays.

/// Which scan is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Every prefix product of numbers.
    Cumprod,
    /// Every prefix sum of numbers.
    Cumsum,
    /// `h[i] = a[i] * h[i-1] + b[i]`
    LinearScan,
    /// Every prefix product of matrices.
    Cummatmul,
    /// The whole product of matrices.
    ChainMatmul,
    /// The first so many powers of a matrix.
    MatrixPowers(usize),
    /// `h[i] = A[i] @ h[i-1] + b[i]`
    MatrixScan(State),
    /// `log(cumsum(exp(x)))`
    Logcumsumexp,
    /// The entropy of the softmax of every prefix.
    Cumentropy,
    /// That of the whole axis alone.
    Entropy,
    /// The logarithms on the triangular diagonal of every prefix product of matrices.
    LogGrowth,
    /// The log-likelihood of a hidden Markov model. Its emission probabilities stand in the addends' place.
    HmmLogLikelihood,
}

impl Operation {
    /// The names of its factors and of its addends, if it has them.
    pub fn arguments(self) -> [Option<&'static str>; 2] {
        match self {
            Self::Cumprod => [Some("x"), None],
            Self::Cumsum | Self::Logcumsumexp => [None, Some("x")],
            Self::Cumentropy | Self::Entropy => [None, Some("z")],
            Self::LinearScan => [Some("a"), Some("b")],
            Self::Cummatmul | Self::ChainMatmul | Self::MatrixPowers(_) | Self::LogGrowth => {
                [Some("A"), None]
            }
            Self::MatrixScan(_) | Self::HmmLogLikelihood => [Some("A"), Some("b")],
        }
    }

    /// How many trailing axes make up one factor, and one state.
    pub fn ranks(self) -> [usize; 2] {
        match self {
            Self::Cumprod | Self::Cumsum | Self::LinearScan => [0, 0],
            Self::Logcumsumexp | Self::Cumentropy | Self::Entropy => [0, 0],
            Self::MatrixScan(State::Vector) | Self::HmmLogLikelihood => [2, 1],
            _ => [2, 2],
        }
    }

    /// How many trailing axes of the result stand for one state.
    pub fn result_rank(self) -> usize {
        self.ranks()[1] - usize::from(matches!(self, Self::LogGrowth | Self::HmmLogLikelihood))
    }
}

/// What a product of matrices takes for its sums and its products.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Semiring {
    /// `Σₖ Y[i, k] · A[k, j]`
    #[default]
    Real,
    /// `log Σₖ exp(Y[i, k] + A[k, j])`, whose gradients are posterior marginals.
    Log,
    /// `maxₖ (Y[i, k] + A[k, j])`, whose gradients mark one best path.
    Max,
}

/// What a matrix recurrence carries from step to step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// `b` has the shape `(…, N, D)`.
    #[default]
    Vector,
    /// `b` has the shape `(…, N, D, K)`.
    Matrix,
}

/// The side on which each new matrix multiplies the product so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Side {
    /// `Y[i] = Y[i-1] @ A[i]`
    #[default]
    Right,
    /// `Y[i] = A[i] @ Y[i-1]`
    Left,
}

/// The order in which a scan combines its steps. They differ in speed and in rounding alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Schedule {
    /// Time is cut into chunks that threads take in turn, unless there are lanes enough for all.
    #[default]
    Auto,
    /// The plain loop: N - 1 combines, one after another.
    Sequential,
    /// Each element meets the one 1, 2, 4, … before it: about N log₂ N combines in log₂ N rounds.
    HillisSteele,
    /// An up-sweep and a down-sweep: under 2N combines in under 2 log₂ N rounds.
    Blelloch,
}

impl Schedule {
    pub(crate) fn is_tree(self) -> bool {
        matches!(self, Self::HillisSteele | Self::Blelloch)
    }
}

/// How the backward pass of [`Schedule::HillisSteele`] or [`Schedule::Blelloch`] runs in parallel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Route {
    /// The adjoints obey an affine recurrence, which is scanned from the far end by the same schedule.
    #[default]
    Recurrence,
    /// The forward rounds are recorded, and walked back.
    Layers,
}

/// The options of a call that are not arrays of its type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options<'a> {
    /// The axis to scan. `None` is the only axis of 1-D numbers, or else the one before the state's own.
    pub axis: Option<isize>,
    /// Has an effect only on products of matrices.
    pub side: Side,
    /// Whether the scan starts from the far end.
    pub reverse: bool,
    /// Whether each position holds the state before its element. Has no effect on a whole product.
    pub exclusive: bool,
    /// Where each of the sequences that are packed along the axis starts, then where the last ends.
    pub offsets: Option<&'a [usize]>,
    /// The order in which steps are combined.
    pub schedule: Schedule,
    /// How a tree schedule is differentiated.
    pub route: Route,
    /// Only `Cummatmul` and `ChainMatmul` take another than the real one.
    pub semiring: Semiring,
    /// Whether a product gives mantissas, with their exponents apart.
    pub scaled: bool,
    /// Whether a product, a sum or a recurrence gives its last state alone.
    pub last: bool,
}

impl Options<'_> {
    /// Whether the result of `operation` stands for the last state alone.
    pub fn reduces(&self, operation: Operation) -> bool {
        use Operation::*;
        self.last || matches!(operation, ChainMatmul | Entropy | HmmLogLikelihood)
    }
}

/// Which kernels serve a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// `X[i] = X[i-1] @ A[i] + B[i]`
    Linear,
    /// A product, with a power of two taken out of each state.
    Scaled,
    /// Sums of exponentials.
    Logits,
    /// Any other step with a matrix.
    Chain,
}

impl Family {
    /// That of `operation` with these options.
    pub fn of(operation: Operation, options: &Options) -> Self {
        match operation {
            Operation::Logcumsumexp | Operation::Cumentropy | Operation::Entropy => Self::Logits,
            Operation::LogGrowth | Operation::HmmLogLikelihood => Self::Chain,
            _ if options.semiring != Semiring::Real => Self::Chain,
            _ if options.scaled => Self::Scaled,
            _ => Self::Linear,
        }
    }
}

/// One thing for each input of a call.
#[derive(Clone, Copy, Debug)]
pub struct Inputs<T> {
    /// What multiplies the state at each step.
    pub factors: Option<T>,
    /// What is added to it.
    pub addends: Option<T>,
    /// The state before the first step.
    pub initial: Option<T>,
}

impl<T> Inputs<T> {
    /// The three, in the order of their fields.
    pub fn each(&self) -> [Option<&T>; 3] {
        [self.factors.as_ref(), self.addends.as_ref(), self.initial.as_ref()]
    }

    /// Another thing for each that is there.
    pub fn map<'a, U>(&'a self, mut change: impl FnMut(&'a T) -> U) -> Inputs<U> {
        self.each().map(|input| input.map(&mut change)).into()
    }
}

impl<T> From<[Option<T>; 3]> for Inputs<T> {
    fn from([factors, addends, initial]: [Option<T>; 3]) -> Self {
        Self { factors, addends, initial }
    }
}
