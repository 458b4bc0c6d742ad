//! Times `cumprod`, forward and backward, beside Burn's own on each device that is enabled.

use std::time::{Duration, Instant};

use burn::tensor::{Device, Tensor, TensorData, Tolerance};
use upsweep_burn::ScanExt;

const SHAPES: [[usize; 2]; 3] = [[32, 128], [32, 1024], [8, 4096]];

type Cumprod = fn(Tensor<2>) -> Tensor<2>;
const CONTESTANTS: [Cumprod; 2] = [|x| x.scan(1).cumprod().unwrap(), |x| x.cumprod(1)];

fn gradient(cumprod: Cumprod, x: &Tensor<2>) -> Tensor<2> {
    let x = x.clone().require_grad();
    x.grad(&cumprod(x.clone()).backward()).unwrap()
}

/// The mean of a burst of calls, until the device has finished them. The burst grows until it can be timed.
fn seconds(cumprod: Cumprod, x: &Tensor<2>) -> f64 {
    let mut count = 1;
    loop {
        let start = Instant::now();
        (0..count).for_each(|_| drop(std::hint::black_box(gradient(cumprod, x))));
        x.device().sync().unwrap();
        match start.elapsed() {
            elapsed if elapsed > Duration::from_millis(50) => {
                return elapsed.as_secs_f64() / f64::from(count);
            }
            _ => count *= 2,
        }
    }
}

fn main() {
    let devices = [
        ("Flex", Device::flex()),
        #[cfg(feature = "wgpu")]
        ("wgpu", Device::wgpu(Default::default())),
    ];
    #[cfg(feature = "wgpu")]
    println!(
        "wgpu on {}\n",
        burn_cubecl::cubecl::Device::Wgpu(Default::default()).client().properties().identity.name
    );
    println!("| backend | shape | zeros | our µs | Burn's µs | ratio |\n|---|---|---|--:|--:|--:|");
    for (name, device) in devices {
        for (shape @ [lanes, steps], zeros) in
            SHAPES.into_iter().flat_map(|shape| [(shape, false), (shape, true)])
        {
            let mut rng = fastrand::Rng::with_seed(0);
            let factor = |_| if zeros && rng.usize(..steps) < 2 { 0.0 } else { 0.99 + 0.02 * rng.f32() };
            let data = TensorData::new((0..lanes * steps).map(factor).collect(), shape);
            let x = Tensor::<2>::from_data(data, &device.clone().autodiff());
            let [ours, theirs] = CONTESTANTS.map(|cumprod| gradient(cumprod, &x).into_data());
            ours.assert_approx_eq::<f32>(&theirs, Tolerance::relative(1e-3));

            let mut best = [f64::INFINITY; 2];
            for index in [0, 1].repeat(5) {
                best[index] = best[index].min(seconds(CONTESTANTS[index], &x) * 1e6);
            }
            let ([ours, theirs], zeros) = (best, if zeros { "yes" } else { "no" });
            println!(
                "| {name} | {lanes}×{steps} | {zeros} | {ours:.1} | {theirs:.1} | {:.1}× |",
                theirs / ours
            );
        }
    }
}
