//! What is particular to the Rust interface: its errors, and the shapes of its gradients.

use upsweep::half::f16;
use upsweep::ndarray::{Array, Array2, Array3, arr0, array};
use upsweep::{
    Error, State, chain_matmul, cummatmul, cumprod, cumsum, linear_scan, matrix_powers, matrix_scan,
};

#[test]
fn wrong_calls_are_typed_errors() {
    let (x, a) = (Array2::<f64>::ones((2, 3)), Array3::<f64>::ones((4, 2, 3)));
    assert_eq!(cumprod().apply(&x), Err(Error::MissingAxis { argument: "x", ndim: 2 }));
    assert!(matches!(cumprod().axis(isize::MIN).apply(&x), Err(Error::Axis { .. })));
    assert!(matches!(cumprod().apply(&arr0(1.0)), Err(Error::Axis { .. })));
    assert!(matches!(cumprod().axis(0).initial(&[1.0; 2]).apply(&x), Err(Error::Initial { .. })));
    assert!(matches!(
        cumprod().apply_into(&[1.0; 2], &mut [0.0; 3]),
        Err(Error::Shape { argument: "out", .. })
    ));
    assert!(matches!(cumprod().backward(&[1.0], &[1.0; 2]), Err(Error::Shape { argument: "grad", .. })));
    assert!(matches!(cummatmul().apply(&a), Err(Error::NotSquare { .. })));
    assert!(matches!(cumsum().offsets(&[0, 3]).apply(&[1.0; 2]), Err(Error::Offsets { steps: 2, .. })));
    assert!(matches!(linear_scan(&[1.0; 3]).apply(&[1.0; 2]), Err(Error::Broadcast { .. })));
    assert!(matches!(linear_scan(&x).axis(1).apply(&[1.0; 3]), Err(Error::Rank { ndim: 1, .. })));
    assert!(matches!(matrix_scan(&Array2::eye(2)).apply(&x), Err(Error::StateSize { .. })));
    assert!(matches!(
        matrix_powers(usize::MAX).apply(&Array2::<f32>::eye(2)),
        Err(Error::OutOfMemory { .. })
    ));
    assert!(matches!(chain_matmul().apply(&x), Err(Error::NotSquare { .. })));
    assert_eq!(cumprod().backward(&[1], &[1]), Err(Error::IntegerGradient));
    assert!(matches!(upsweep::set_num_threads(0), Err(Error::Threads { .. })));
}

#[test]
fn too_large_a_result_is_an_error() {
    let one = arr0(1.0);
    assert!(matches!(cumprod().apply(one.broadcast(1 << 60).unwrap()), Err(Error::OutOfMemory { .. })));
}

#[test]
fn an_overflow_in_place_leaves_the_input_intact() {
    let mut x: Vec<i64> = (1..30).collect();
    assert_eq!(cumprod().apply_in_place(&mut x), Err(Error::Overflow));
    assert!(x.into_iter().eq(1..30));
}

#[test]
fn the_gradient_of_a_broadcast_initial_is_summed() {
    let x = Array::from_elem((5, 3, 2), 2.0);
    let initial = array![[1.0, 1.0, 1.0]];
    let gradients = cumprod().axis(2).initial(&initial).backward(&Array::ones(x.dim()), &x).unwrap();
    assert_eq!(gradients.initial, Some(array![[30.0, 30.0, 30.0]].into_dyn()));
}

#[test]
fn half_precision_goes_beyond_its_own_range() {
    let x = [1024.0, 1024.0, 1.0 / 1024.0].map(f16::from_f32);
    assert_eq!(cumprod().apply(&x).unwrap().to_vec(), [x[0], f16::INFINITY, x[0]]);
}

#[test]
fn ragged_chains_keep_their_axis() {
    let a = Array::from_shape_fn((4, 1, 1), |(step, ..)| step as i64 + 2);
    assert_eq!(chain_matmul().offsets(&[0, 3, 3, 4]).apply(&a).unwrap(), array![[[24]], [[1]], [[5]]]);
}

#[test]
fn a_recurrence_of_matrices_has_a_gradient_for_each_input() {
    let (gate, b, initial) = (array![[0.0, 1.0], [2.0, 0.0]], Array::ones((2, 2, 1)), array![[1.0], [3.0]]);
    let tape = matrix_scan(&gate).state(State::Matrix).initial(&initial).record(&b).unwrap();
    assert_eq!(tape.output(), array![[[4.0], [3.0]], [[4.0], [9.0]]]);
    let gradients = tape.backward(&array![[[0.0], [0.0]], [[0.0], [1.0]]]).unwrap();
    assert_eq!(gradients.input, array![[[2.0], [0.0]], [[0.0], [1.0]]]);
    assert_eq!(gradients.gates, Some(array![[2.0, 6.0], [4.0, 3.0]].into_dyn()));
    assert_eq!(gradients.initial, Some(array![[0.0], [2.0]].into_dyn()));
}
