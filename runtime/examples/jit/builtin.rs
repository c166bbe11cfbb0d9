//! `cumsum`, in the language's own code, as an operator that is planned beside placewise's.

use placewise::{BoxError, Cost, Fact, HostOperands, Implementation, Operands, Operator};

/// The plain form is quicker, and is right only while nobody has asked for exact sums.
pub fn cumsum(sums_may_round: &Fact) -> Operator {
    let plain = Implementation::on_host("plain", |operands| down_columns(operands, false))
        .with_cost(|operands| Cost::execution(elements(operands)))
        .assuming(sums_may_round);
    let compensated = Implementation::on_host("compensated", |operands| down_columns(operands, true))
        .with_cost(|operands| Cost::execution(4 * elements(operands)));
    Operator::new("CumSum").with(plain).with(compensated)
}

fn elements(operands: &Operands) -> u64 {
    operands.input_shape(0).iter().product::<usize>() as u64
}

fn down_columns(operands: &mut HostOperands<'_>, is_compensated: bool) -> Result<(), BoxError> {
    let (rows, input) = (operands.input_shape(0)[1].max(1), operands.input::<f64>(0)?);
    for (column, totals) in input
        .chunks(rows)
        .zip(operands.output::<f64>(0)?.chunks_mut(rows))
    {
        let (mut sum, mut lost) = (0.0, 0.0);
        for (element, total) in column.iter().zip(totals) {
            let (before, term) = (sum, element + lost);
            sum += term;
            if is_compensated {
                lost = term - (sum - before);
            }
            *total = sum;
        }
    }
    Ok(())
}
