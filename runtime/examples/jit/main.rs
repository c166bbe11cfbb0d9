//! A small array language on column-major `f64`, as MATLAB's is, that runs on placewise.
//!
//! Arithmetic on a [`Matrix`] only records a trace. Forcing one compiles the trace, once for each structure and for all
//! sizes, and leaves the result wherever it was computed. `docs/embedding.md` walks through it.
//!
//! `cargo run --release --example jit [DEVICES]`

mod algorithms;
mod builtin;
mod matrix;
mod runtime;

use matrix::Matrix;
use placewise::{Engine, Result};
use runtime::Runtime;

fn main() -> Result<()> {
    let devices = std::env::args().nth(1).unwrap_or_else(|| "auto".into());
    let engine = Engine::builder().devices(&devices).build()?;
    let mut runtime = Runtime::new(engine.clone());

    for n in [24, 31, 24] {
        power_iteration(&mut runtime, n)?;
    }
    assert_eq!(
        runtime.compiled_traces(),
        3,
        "a trace serves every size, and every value of its scalars"
    );
    running_totals(&mut runtime)?;
    algorithms::cluster(&engine)?;
    algorithms::diffuse(&engine)?;
    algorithms::solve(&engine)?;

    let counters = engine.counters();
    println!(
        "{} traces were compiled, {} plans solved, and {} reused for another shape",
        runtime.compiled_traces(),
        counters.plans_solved,
        counters.plans_widened
    );
    Ok(())
}

/// Finds the largest eigenvalue of a matrix for which it is known. Its vector never leaves the device that it is on.
fn power_iteration(runtime: &mut Runtime, n: usize) -> Result<()> {
    // A triangular matrix has its eigenvalues on its diagonal.
    let entry = |row: usize, column: usize| match row.cmp(&column) {
        std::cmp::Ordering::Less => 1.0 / (1 + row + column) as f64,
        std::cmp::Ordering::Equal => 1.0 + n as f64 * 0.5f64.powi(row as i32),
        std::cmp::Ordering::Greater => 0.0,
    };
    let (a, shift) = (Matrix::from_fn(n, n, entry)?, n as f64 / 16.0);
    let mut v = Matrix::from_fn(n, 1, |_, _| 1.0)?;
    for _ in 0..60 {
        let next = &a.matmul(&v) - &(&v * &Matrix::scalar(shift));
        v = runtime.force(&(&next / &(&next * &next).sum().sqrt()))?;
    }
    let eigenvalue = runtime.elements(&(&v * &a.matmul(&v)).sum())?[0];
    let first_column = runtime.elements(&(&a + &Matrix::scalar(eigenvalue)))?[..2].to_vec();
    println!(
        "the largest eigenvalue for n = {n} is {eigenvalue:.9}; its vector is on {}",
        v.residency()
    );
    assert!((eigenvalue - entry(0, 0)).abs() < 1e-9);
    assert_eq!(first_column, [entry(0, 0) + eigenvalue, eigenvalue]);
    Ok(())
}

/// `cumsum` is the language's own code. Which of its two forms runs depends on a setting that a script can change.
fn running_totals(runtime: &mut Runtime) -> Result<()> {
    let x = Matrix::from_fn(
        1001,
        2,
        |row, column| if row == 0 { 1e16 } else { column as f64 / 4.0 },
    )?;
    let totals = (&x * &Matrix::scalar(2.0)).cumsum();
    assert_eq!(
        runtime.elements(&totals)?.last(),
        Some(&2e16),
        "a plain sum loses small terms"
    );
    runtime.set_exact_sums(true);
    assert_eq!(runtime.elements(&totals)?.last(), Some(&(2e16 + 500.0)));
    println!(
        "cumsum was planned again, because {}",
        runtime.last_miss(&totals).unwrap_or_default()
    );
    Ok(())
}
