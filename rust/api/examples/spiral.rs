//! Trains a small network to tell three spiral arms apart, with no Python: `cargo run --release --example spiral`.

use rushlight::{DType, Device, Reduction, Result, Tensor, manual_seed, no_grad};

const ARMS: usize = 3;
const POINTS_PER_ARM: usize = 100;
const HIDDEN: usize = 64;
const LEARNING_RATE: f64 = 0.5;

struct Linear {
    weight: Tensor,
    bias: Tensor,
}

impl Linear {
    fn new(inputs: usize, outputs: usize) -> Result<Linear> {
        let weight = Tensor::randn(&[outputs, inputs], DType::F32, Device::Cpu)?.div((inputs as f64).sqrt())?;
        let bias = Tensor::zeros(&[outputs], DType::F32, Device::Cpu)?;
        weight.set_requires_grad(true)?;
        bias.set_requires_grad(true)?;
        Ok(Linear { weight, bias })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.linear(&self.weight, Some(&self.bias))
    }

    fn descend(&self) -> Result<()> {
        for parameter in [&self.weight, &self.bias] {
            if let Some(grad) = parameter.grad() {
                no_grad(|| parameter.sub_(grad.mul(LEARNING_RATE)?))?;
                parameter.set_grad(None)?;
            }
        }
        Ok(())
    }
}

/// Noisy points on the arms, and the arm of each.
fn spiral() -> Result<(Tensor, Tensor)> {
    let (mut points, mut arms) = (Vec::new(), Vec::new());
    for arm in 0..ARMS {
        for step in 0..POINTS_PER_ARM {
            let radius = 0.1 + step as f32 / POINTS_PER_ARM as f32;
            let angle = 4.0 * radius + std::f32::consts::TAU * arm as f32 / ARMS as f32;
            points.extend([radius * angle.cos(), radius * angle.sin()]);
            arms.push(arm as i64);
        }
    }
    let shape = [arms.len(), 2];
    let noise = Tensor::randn(&shape, DType::F32, Device::Cpu)?.mul(0.02)?;
    Ok((Tensor::from_slice(&points, &shape)?.add(noise)?, Tensor::from_slice(&arms, &shape[..1])?))
}

/// Answers the share of points that the trained network gets right.
fn train() -> Result<f64> {
    manual_seed(0);
    let (points, arms) = spiral()?;
    let (first, second) = (Linear::new(2, HIDDEN)?, Linear::new(HIDDEN, ARMS)?);
    let scores = || second.forward(&first.forward(&points)?.relu()?);
    for step in 0..=1000 {
        let loss = scores()?.cross_entropy(&arms, Reduction::Mean)?;
        loss.backward()?;
        first.descend()?;
        second.descend()?;
        if step % 200 == 0 {
            println!("step {step}: loss {:.4}", loss.item()?.to_f64());
        }
    }
    let right = no_grad(|| scores()?.argmax(1)?.eq(&arms)?.sum_all()?.item())?;
    Ok(right.to_f64() / arms.numel() as f64)
}

fn main() -> Result<()> {
    println!("accuracy: {:.2}%", 100.0 * train()?);
    Ok(())
}

#[test]
fn the_network_learns() {
    assert!(train().unwrap() > 0.97);
}
