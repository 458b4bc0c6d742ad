//! What is particular to the Rust interface: its errors, and the shapes of its gradients.

use upsweep::half::f16;
use upsweep::ndarray::{Array, Array2, Array3, arr0, array};
use upsweep::{Error, chain_matmul, cummatmul, cumprod};

#[test]
fn wrong_calls_are_typed_errors() {
    let (x, a) = (Array2::<f64>::ones((2, 3)), Array3::<f64>::ones((4, 2, 3)));
    assert_eq!(cumprod().apply(&x), Err(Error::MissingAxis { ndim: 2 }));
    assert!(matches!(cumprod().axis(isize::MIN).apply(&x), Err(Error::Axis { .. })));
    assert!(matches!(cumprod().apply(&arr0(1.0)), Err(Error::Axis { .. })));
    assert!(matches!(cumprod().axis(0).initial(&[1.0; 2]).apply(&x), Err(Error::Initial { .. })));
    assert!(matches!(
        cumprod().apply_into(&[1.0; 2], &mut [0.0; 3]),
        Err(Error::Shape { argument: "out", .. })
    ));
    assert!(matches!(cumprod().backward(&[1.0], &[1.0; 2]), Err(Error::Shape { argument: "grad", .. })));
    assert_eq!(cummatmul().apply(&a), Err(Error::NotSquare { shape: vec![4, 2, 3] }));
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
