//! Scans a monoid that the crate does not know, and differentiates it: a gyroscope's small turns
//! are composed into an attitude, and its bias is found by gradient descent.

use upsweep::{Adjoint, Monoid, Schedule, associative_scan};

type Quaternion = [f64; 4];

struct Hamilton;

impl Monoid for Hamilton {
    type Element = Quaternion;

    fn identity(&self) -> Quaternion {
        [1.0, 0.0, 0.0, 0.0]
    }

    fn combine(&self, &[a, b, c, d]: &Quaternion, &[w, x, y, z]: &Quaternion) -> Quaternion {
        [
            a * w - b * x - c * y - d * z,
            a * x + b * w + c * z - d * y,
            a * y - b * z + c * w + d * x,
            a * z + b * y - c * x + d * w,
        ]
    }
}

/// The adjoint of multiplying by a quaternion is multiplying by its conjugate, on the same side.
impl Adjoint for Hamilton {
    type Gradient = Quaternion;

    fn pull_earlier(&self, _: &Quaternion, &[w, x, y, z]: &Quaternion, grad: &Quaternion) -> Quaternion {
        self.combine(grad, &[w, -x, -y, -z])
    }

    fn pull_later(&self, &[w, x, y, z]: &Quaternion, _: &Quaternion, grad: &Quaternion) -> Quaternion {
        self.combine(&[w, -x, -y, -z], grad)
    }

    fn add(&self, a: &Quaternion, b: &Quaternion) -> Quaternion {
        std::array::from_fn(|i| a[i] + b[i])
    }

    fn zero(&self) -> Quaternion {
        [0.0; 4]
    }
}

const STEPS: usize = 1000;

fn turns(bias: Quaternion) -> Vec<Quaternion> {
    let turn = |t: f64| [1.0, 1e-3 * t.sin(), 1e-3 * t.cos(), 1e-3];
    (0..STEPS).map(|step| Hamilton.add(&turn(step as f64 / 100.0), &bias)).collect()
}

fn main() -> upsweep::Result<()> {
    let scan = associative_scan(Hamilton).schedule(Schedule::Blelloch);
    let truth = [0.0, 2e-4, -1e-4, 3e-4];
    let (seen, mut bias) = (scan.apply(&turns(truth)), [0.0; 4]);
    for _ in 0..200 {
        // The loss is half the squared distance between each attitude and the one that was seen.
        let x = turns(bias);
        let errors: Vec<_> =
            scan.apply(&x).iter().zip(&seen).map(|(y, s)| Hamilton.add(y, &s.map(|v| -v))).collect();
        for gradient in scan.backward(&errors, &x)? {
            bias = Hamilton.add(&bias, &gradient.map(|v| -v / (STEPS as f64).powi(3)));
        }
    }
    println!("true bias  {truth:.7?}\nfound bias {bias:.7?}");
    assert!(bias.iter().zip(truth).all(|(found, truth)| (found - truth).abs() < 1e-9));
    Ok(())
}
