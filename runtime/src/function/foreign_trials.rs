//! Chooses among the devices that can run a foreign operator. No model prices one, so each is timed in turn.

/// Calls on each device. The first pays for the session's set-up, so the least time counts.
const RUNS: u32 = 3;

pub(super) struct Trials(Vec<Trial>);

#[derive(Clone)]
struct Trial {
    runs: u32,
    least_ns: u64,
}

impl Trials {
    pub fn new(devices: usize) -> Self {
        let untried = Trial {
            runs: 0,
            least_ns: u64::MAX,
        };
        Self(vec![untried; devices])
    }

    /// The position of the device for the next call: one that is still to be timed, or else the fastest.
    pub fn next(&self) -> usize {
        let untimed = self.0.iter().position(|trial| trial.runs < RUNS);
        let fastest = || (0..self.0.len()).min_by_key(|&at| self.0[at].least_ns);
        untimed.or_else(fastest).unwrap_or(0)
    }

    /// Later calls do not count, since their inputs may be smaller than those that the other devices were timed on.
    pub fn record(&mut self, at: usize, ns: u64) {
        let trial = &mut self.0[at];
        if trial.runs < RUNS {
            trial.runs += 1;
            trial.least_ns = trial.least_ns.min(ns);
        }
    }

    pub fn rule_out(&mut self, at: usize) {
        self.0[at] = Trial {
            runs: RUNS,
            least_ns: u64::MAX,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_device_is_timed_and_the_fastest_once_warm_is_kept_until_it_fails() {
        let times = [[50, 40, 40], [900, 10, 12], [20, 20, 20]];
        let mut trials = Trials::new(times.len());
        for (at, runs) in times.iter().enumerate() {
            for &ns in runs {
                assert_eq!(trials.next(), at);
                trials.record(at, ns);
            }
        }
        assert_eq!(trials.next(), 1);
        trials.rule_out(1);
        assert_eq!(trials.next(), 2);
    }
}
