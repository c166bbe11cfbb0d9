//! A measured curve of time against bytes, as the planner's straight links.

use placewise_cost_model::Curve;
use placewise_placement::{Link, MemoryId};

/// One point of a curve.
#[derive(Clone, Copy)]
struct Point {
    bytes: f64,
    nanoseconds: f64,
}

/// A copy takes the cheapest of several links, so their lines can follow a concave curve. This gives one for each edge
/// of the curve's upper hull.
pub(super) fn straight_links(curve: &Curve, from: MemoryId, to: MemoryId) -> Vec<Link> {
    let slope = |a: Point, b: Point| (b.nanoseconds - a.nanoseconds) / (b.bytes - a.bytes);
    let mut hull = vec![Point {
        bytes: 0.0,
        nanoseconds: curve.nanoseconds(0),
    }];
    for &(bytes, nanoseconds) in curve.0.iter().filter(|(bytes, _)| *bytes > 0) {
        let point = Point {
            bytes: bytes as f64,
            nanoseconds,
        };
        while matches!(hull[..], [.., a, b] if slope(a, b) <= slope(b, point)) {
            hull.pop();
        }
        hull.push(point);
    }
    let mut links = Vec::new();
    for edge in hull.windows(2) {
        let ns_per_byte = slope(edge[0], edge[1]);
        if ns_per_byte > 0.0 {
            let latency_ns = (edge[0].nanoseconds - ns_per_byte * edge[0].bytes).round() as u64;
            links.push(Link::new(
                from,
                to,
                latency_ns,
                ((1e9 / ns_per_byte) as u64).max(1),
            ));
        }
    }
    if links.is_empty() {
        links.push(Link::new(from, to, hull[0].nanoseconds as u64, u64::MAX));
    }
    links
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cheapest_link_follows_a_curve_whose_bandwidth_grows() {
        let curve = Curve::from_bandwidths(5000.0, &[(64 << 10, 4.0), (4 << 20, 10.0), (128 << 20, 50.0)]);
        let links = straight_links(&curve, MemoryId::HOST, MemoryId::new(1));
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
