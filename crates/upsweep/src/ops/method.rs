//! The choice of kernels for a pass.

use super::{affine, broadcast, chains, cumprod, integer, logits, matmul, prefixes, scaled, trees};
use crate::algebra::DType;
use crate::error::Result;
use crate::kernel::Real;
use crate::layout::{
    Backward, Family, Forward, Job, LINE, Operation, Options, Role, Route, Schedule, Semiring, Sweep,
};

/// Setting up a task takes as long as scanning a few thousand numbers side by side.
const SMALLEST_TASK: usize = 4096;

/// What decides how the passes of one call are run.
#[derive(Clone, Copy, Debug)]
pub struct Method {
    operation: Operation,
    family: Family,
    semiring: Semiring,
    dtype: DType,
    schedule: Schedule,
    route: Route,
    /// Each factor and each state is one number.
    numbers: bool,
    affine: bool,
    /// Whether the gradients of the factors and of the addends are broadcast, and so are added to.
    pub sums: [bool; 2],
}

/// Calls a function that is generic in the type that kernels compute in.
macro_rules! in_working_type {
    ($dtype:expr, $module:ident::$function:ident $arguments:tt) => {
        if $dtype.real() == DType::Float64 { $module::$function::<f64> $arguments } else { $module::$function::<f32> $arguments }
    };
}

impl Method {
    pub fn new(job: &Job, operation: Operation, dtype: DType, options: &Options) -> Self {
        let (Options { schedule, route, semiring, .. }, family) = (*options, Family::of(operation, options));
        // Only the linear family has trees.
        let schedule = if family != Family::Linear && schedule.is_tree() { Schedule::Auto } else { schedule };
        let sums = [Role::FactorsGrad, Role::AddendsGrad]
            .map(|role| job[role].as_ref().is_some_and(|g| g.repeats()));
        let (numbers, affine) = (job.state() == (1, 1), job[Role::Addends].is_some());
        Self { operation, family, semiring, dtype, schedule, route, numbers, affine, sums }
    }

    pub fn run(&self, job: &Job) -> Result<()> {
        let Self { operation, dtype, schedule, .. } = *self;
        match (self.family, &job[Role::Grad]) {
            (Family::Linear, None) => self.forward(&job.forward()),
            (Family::Linear, Some(_)) => self.backward(&job.backward()),
            (Family::Scaled, None) => in_working_type!(dtype, scaled::forward(job, schedule)),
            (Family::Scaled, Some(_)) => {
                // Whatever the schedule, only this one keeps a gradient of numbers in range.
                let plain = Self { schedule: if self.numbers { Schedule::Auto } else { schedule }, ..*self };
                in_working_type!(dtype, scaled::backward(job, schedule, &|pass| plain.backward(pass)))
            }
            (Family::Logits, _) => in_working_type!(dtype, logits::run(job, operation, schedule)),
            (Family::Chain, _) => chains::run(job, operation, self.semiring, self.sums),
        }
    }

    pub fn forward(&self, pass: &Forward) -> Result<()> {
        match self.dtype {
            DType::Int64 => integer::forward(pass),
            _ if self.schedule.is_tree() => trees::forward(pass, self.schedule),
            dtype if self.is_range_safe() => in_working_type!(dtype, cumprod::forward(pass)),
            dtype => in_working_type!(dtype, Self::sweep(self, pass.sweep())),
        }
    }

    pub fn backward(&self, pass: &Backward) -> Result<()> {
        let sums = self.sums != [false; 2];
        match self.dtype {
            _ if self.schedule.is_tree() => {
                broadcast::whole(pass, self.sums, &|pass| trees::backward(pass, (self.schedule, self.route)))
            }
            dtype if self.is_range_safe() => in_working_type!(dtype, cumprod::backward(pass)),
            _ if pass.lacks_prefixes() => prefixes::find_again(self, pass),
            dtype => {
                let run = |pass: &Backward| in_working_type!(dtype, Self::sweep(self, pass.sweep()));
                if sums { broadcast::in_pieces(pass, self.sums, &run) } else { run(pass) }
            }
        }
    }

    /// Whether its kernels can start each sequence of `job` afresh by themselves.
    pub fn restarts(&self, job: &Job) -> bool {
        let suits = match self.dtype {
            DType::Int64 => false,
            _ if self.family != Family::Linear => false,
            _ if self.numbers => true,
            _ => matmul::restarts(job),
        };
        // With `initial`, the adjoint of each first step must wait, unrounded, in a gradient.
        let waits =
            job[Role::Grad].is_none() || !self.affine || (job[Role::AddendsGrad].is_some() && !self.sums[1]);
        let seeds = waits && !job.exclusive && !self.is_range_safe() && self.dtype == self.dtype.working();
        suits && !self.schedule.is_tree() && (seeds || job[Role::Initial].is_none())
    }

    /// Whether its lanes lie side by side in blocks so small that they are faster as the marked sequences of one.
    pub fn has_short_lanes(&self, job: &Job) -> bool {
        let lead = job.lead();
        let (lanes, has_factors) = (lead.abreast(), job[Role::Factors].is_some());
        let as_rows = !self.is_range_safe() && affine::fit_one_row(lanes, self.dtype.parts(), has_factors);
        let fills = lanes * self.dtype.working().size() >= LINE;
        self.numbers && !as_rows && fills && lanes * lead.steps() < SMALLEST_TASK
    }

    /// Whether it is a product of real numbers, which has kernels of its own.
    fn is_range_safe(&self) -> bool {
        self.numbers
            && self.dtype.parts() == 1
            && !self.affine
            && self.schedule == Schedule::Auto
            && !self.sums[0]
    }

    fn sweep<T: Real>(&self, sweep: Sweep) -> Result<()> {
        if self.numbers {
            affine::run::<T>(sweep, self.schedule)
        } else {
            matmul::run::<T>(sweep, self.schedule)
        }
    }
}
