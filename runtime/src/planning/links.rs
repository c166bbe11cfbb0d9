//! A measured curve of time against bytes, as the planner's straight links.

use placewise_cost_model::Curve;
use placewise_placement::{Link, MemoryId};

/// A copy takes the cheapest of several links, so their lines bound a concave curve: the one that lies just above
/// this one.
pub(super) fn links(curve: &Curve, from: MemoryId, to: MemoryId) -> Vec<Link> {
    let slope = |a: (f64, f64), b: (f64, f64)| (b.1 - a.1) / (b.0 - a.0);
    let mut hull = vec![(0.0, curve.nanoseconds(0))];
    for point in curve
        .0
        .iter()
        .filter(|(bytes, _)| *bytes > 0)
        .map(|&(bytes, ns)| (bytes as f64, ns))
    {
        while matches!(hull[..], [.., a, b] if slope(a, b) <= slope(b, point)) {
            hull.pop();
        }
        hull.push(point);
    }
    let link = |pair: &[(f64, f64)]| {
        let ns_per_byte = slope(pair[0], pair[1]);
        let latency_ns = (pair[0].1 - ns_per_byte * pair[0].0).round() as u64;
        (ns_per_byte > 0.0).then(|| Link::new(from, to, latency_ns, ((1e9 / ns_per_byte) as u64).max(1)))
    };
    let links: Vec<_> = hull.windows(2).filter_map(link).collect();
    if links.is_empty() {
        vec![Link::new(from, to, hull[0].1 as u64, u64::MAX)]
    } else {
        links
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cheapest_link_follows_a_curve_whose_bandwidth_grows() {
        let curve = Curve::from_bandwidths(5000.0, &[(64 << 10, 4.0), (4 << 20, 10.0), (128 << 20, 50.0)]);
        let links = links(&curve, MemoryId::HOST, MemoryId::new(1));
        for bytes in [0, 1000, 64 << 10, 1 << 20, 4 << 20, 50 << 20, 128 << 20] {
            let cheapest = links
                .iter()
                .filter_map(|link| link.transfer_ns(bytes))
                .min()
                .unwrap();
            assert!(
                (cheapest as f64 - curve.nanoseconds(bytes)).abs() < 3.0,
                "{bytes} bytes: {cheapest} ns"
            );
        }
    }
}
