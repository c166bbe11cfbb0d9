//! The life of a cached plan: when it is timed, and when it is made again. `docs/architecture.md` has the diagram.

use super::sessions::Verdict;
use super::tuning::Need;

/// A new plan is first timed at this call, so that a program that is called once or twice pays for no feedback.
const FIRST_SAMPLE: u64 = 2;
/// The session needs every call until it has settled, but a plan is given no more than this many in a row.
const MAX_EAGER_SAMPLES: u32 = 48;
/// Later, timing and planning take one part in this many of the running time.
const OVERHEAD_PARTS: u64 = 400;
/// A reused decision is solved for its own shape once its calls have taken this long for each region.
const REUSE_NS_PER_REGION: u64 = 200_000;

/// `due_at` is a number of calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PlanState {
    /// It is never timed or replaced.
    Fixed,
    /// It has the decision of a nearby shape, until solving for its own is a small part of its running time.
    Reused { due_at: u64 },
    /// It needed no slow set-up, and serves while another thread prepares the best plan.
    Baseline,
    /// The session has not yet judged it, or wants to try another soon.
    Measuring { due_at: u64 },
    /// The session is content with it, and it is timed only now and then.
    Settled { due_at: u64 },
    /// One call is being timed. The others run it as usual.
    Sampling,
    /// Other kernels that could take its launches' places are being prepared.
    PreparingRivals,
    /// The next call is to time them.
    RivalsReady,
    /// One call is timing them.
    Tuning,
    /// Its successor is being planned or prepared.
    Replanning,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Lifecycle {
    pub state: PlanState,
    calls: u64,
    /// The calls that samples have stood for so far.
    sampled_calls: u64,
    /// The samples of the present schedule.
    samples: u32,
    running_ns: u64,
    /// The running time when the skipped set-ups were last weighed against it.
    weighed_at_ns: u64,
    /// The calls that one sequence makes of a cache's capacity. Improving the plan pays only if there are more.
    passing_calls: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum PlanEvent {
    /// A call found that the plan's guards hold.
    Called,
    /// The call that was told to sample, tune or replan has failed, and so does not.
    CallFailed,
    Sampled(Sample),
    RivalsPrepared,
    Tuned {
        has_winner: bool,
    },
    /// Planning again gave the schedule that was already running.
    Confirmed,
    /// Another schedule has taken its place, whose first calls are not worth timing.
    Replaced {
        warm_up_calls: u64,
    },
    ReplanFailed,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub elapsed_ns: u64,
    /// The calls that it stands for.
    pub calls: u64,
    /// About what it cost to take.
    pub sampling_ns: u64,
    pub verdict: Verdict,
    /// Whether it took so much longer than predicted that even a passing plan is worth improving.
    pub is_far_off: bool,
    pub tuning: Need,
    /// The cheapest set-up that the plan skipped, if more calls could change that.
    pub skipped_setup_ns: Option<u64>,
}

/// What the thread that reported an event must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    None,
    /// Time this call, which stands for so many, and report the sample.
    Sample {
        calls: u64,
    },
    /// Prepare the plan's rivals, and report when they are ready.
    PrepareRivals,
    /// Time the rivals in this call, and report whether one has won.
    Tune,
    /// Plan again, and report how that went.
    Replan,
}

impl PlanState {
    pub const SOLVED: Self = Self::Measuring { due_at: FIRST_SAMPLE };

    /// A reused decision that is to be solved and timed at once.
    pub const UNPROVEN: Self = Self::Reused { due_at: FIRST_SAMPLE };

    pub fn reused(regions: usize, predicted_ns: u64) -> Self {
        let due_at = regions as u64 * REUSE_NS_PER_REGION / predicted_ns.max(1);
        Self::Reused {
            due_at: due_at.max(FIRST_SAMPLE + 1),
        }
    }
}

impl Lifecycle {
    pub fn new(state: PlanState) -> Self {
        Self {
            state,
            calls: 0,
            sampled_calls: 0,
            samples: 0,
            running_ns: 0,
            weighed_at_ns: 0,
            passing_calls: 0,
        }
    }

    pub fn passing_for(mut self, passing_calls: u64) -> Self {
        if let PlanState::Reused { due_at } = &mut self.state
            && *due_at > FIRST_SAMPLE
        {
            *due_at = passing_calls.max(*due_at);
        }
        Self {
            passing_calls,
            ..self
        }
    }

    /// Whether any call has used the plan since the one that made it.
    pub fn was_called(&self) -> bool {
        self.calls > 0
    }

    /// The one transition function. It is pure.
    #[inline]
    #[must_use]
    pub fn next(mut self, event: PlanEvent) -> (Self, Action) {
        use PlanState::{
            Fixed, Measuring, PreparingRivals, Replanning, Reused, RivalsReady, Sampling, Settled, Tuning,
        };

        if let PlanEvent::Called = event {
            self.calls += 1;
        }
        let next_call = self.calls + 1;
        let (state, action) = match (self.state, event) {
            (Fixed, _) | (_, PlanEvent::ReplanFailed) => (Fixed, Action::None),
            (Reused { due_at }, PlanEvent::Called) if self.calls >= due_at => (Replanning, Action::Replan),
            (Measuring { due_at } | Settled { due_at }, PlanEvent::Called) if self.calls >= due_at => (
                Sampling,
                Action::Sample {
                    calls: self.calls - self.sampled_calls,
                },
            ),
            (Replanning, PlanEvent::CallFailed) => (Reused { due_at: next_call }, Action::None),
            (Sampling | Tuning, PlanEvent::CallFailed) => (Measuring { due_at: next_call }, Action::None),
            (Sampling, PlanEvent::Sampled(sample)) => return self.after_sample(sample),
            (PreparingRivals, PlanEvent::RivalsPrepared) => (RivalsReady, Action::None),
            (RivalsReady, PlanEvent::Called) => (Tuning, Action::Tune),
            (Tuning, PlanEvent::Tuned { has_winner: true }) => (Replanning, Action::Replan),
            (Tuning, PlanEvent::Tuned { .. }) | (_, PlanEvent::Confirmed) => {
                (Measuring { due_at: next_call }, Action::None)
            }
            (_, PlanEvent::Replaced { warm_up_calls }) => {
                self.samples = 0;
                (
                    Measuring {
                        due_at: next_call + warm_up_calls,
                    },
                    Action::None,
                )
            }
            (state, _) => (state, Action::None),
        };
        (Self { state, ..self }, action)
    }

    fn after_sample(mut self, sample: Sample) -> (Self, Action) {
        self.samples += 1;
        self.sampled_calls += sample.calls;
        self.running_ns = self
            .running_ns
            .saturating_add(sample.elapsed_ns.saturating_mul(sample.calls));
        if self.calls < self.passing_calls && !sample.is_far_off && sample.verdict != Verdict::Replan {
            self.state = PlanState::Settled {
                due_at: self.passing_calls,
            };
            return (self, Action::None);
        }
        // The ski-rental rule: weigh a set-up again once as much time has been spent without it. The threshold
        // doubles each time, and is never so low that solving would be more than a small part of the running time.
        let budget_ns = sample.sampling_ns * OVERHEAD_PARTS;
        let min_threshold_ns = self.weighed_at_ns.saturating_mul(2).max(budget_ns / 4);
        let is_repaid = sample
            .skipped_setup_ns
            .is_some_and(|setup_ns| self.running_ns >= setup_ns.max(min_threshold_ns));
        if is_repaid {
            self.weighed_at_ns = self.running_ns;
        }
        if is_repaid || sample.verdict == Verdict::Replan {
            return (
                Self {
                    state: PlanState::Replanning,
                    ..self
                },
                Action::Replan,
            );
        }
        if sample.tuning == Need::Now {
            return (
                Self {
                    state: PlanState::PreparingRivals,
                    ..self
                },
                Action::PrepareRivals,
            );
        }
        let later = self.calls + (budget_ns / sample.elapsed_ns.max(1)).max(1);
        let state = match sample.verdict {
            Verdict::Settled if sample.tuning == Need::Later => PlanState::Measuring { due_at: later },
            Verdict::Settled => PlanState::Settled { due_at: later },
            _ if self.samples > MAX_EAGER_SAMPLES => PlanState::Measuring { due_at: later },
            _ => PlanState::Measuring {
                due_at: self.calls + 1,
            },
        };
        (Self { state, ..self }, Action::None)
    }
}

#[cfg(test)]
mod tests {
    use super::PlanEvent::*;
    use super::PlanState::*;
    use super::*;

    /// A call of 100 µs whose timing costs 2.5 µs, so that one call in ten is timed once it has settled.
    fn sample(verdict: Verdict, skipped_setup_ns: Option<u64>) -> PlanEvent {
        Sampled(Sample {
            elapsed_ns: 100_000,
            calls: 1,
            sampling_ns: 2_500,
            verdict,
            is_far_off: false,
            tuning: Need::None,
            skipped_setup_ns,
        })
    }

    fn settled_but(tuning: Need) -> PlanEvent {
        let Sampled(sample) = sample(Verdict::Settled, None) else {
            unreachable!()
        };
        Sampled(Sample { tuning, ..sample })
    }

    #[test]
    fn each_state_and_event_give_the_next_state() {
        let nothing = Action::None;
        // Each plan has had 10 calls, of which samples stand for 7.
        let table = [
            (Fixed, Called, Fixed, nothing),
            (Fixed, Replaced { warm_up_calls: 1 }, Fixed, nothing),
            (Reused { due_at: 12 }, Called, Reused { due_at: 12 }, nothing),
            (Reused { due_at: 11 }, Called, Replanning, Action::Replan),
            (
                Reused { due_at: 99 },
                Confirmed,
                Measuring { due_at: 11 },
                nothing,
            ),
            (Baseline, Called, Baseline, nothing),
            (
                Baseline,
                Replaced { warm_up_calls: 2 },
                Measuring { due_at: 13 },
                nothing,
            ),
            (Baseline, ReplanFailed, Fixed, nothing),
            (
                Measuring { due_at: 12 },
                Called,
                Measuring { due_at: 12 },
                nothing,
            ),
            (
                Measuring { due_at: 11 },
                Called,
                Sampling,
                Action::Sample { calls: 4 },
            ),
            (
                Settled { due_at: 11 },
                Called,
                Sampling,
                Action::Sample { calls: 4 },
            ),
            (Sampling, Called, Sampling, nothing),
            (Sampling, CallFailed, Measuring { due_at: 11 }, nothing),
            (
                Sampling,
                sample(Verdict::Unsettled, None),
                Measuring { due_at: 11 },
                nothing,
            ),
            (
                Sampling,
                sample(Verdict::Settled, None),
                Settled { due_at: 20 },
                nothing,
            ),
            (
                Sampling,
                sample(Verdict::Replan, None),
                Replanning,
                Action::Replan,
            ),
            (
                Sampling,
                settled_but(Need::Later),
                Measuring { due_at: 20 },
                nothing,
            ),
            (
                Sampling,
                settled_but(Need::Now),
                PreparingRivals,
                Action::PrepareRivals,
            ),
            (PreparingRivals, Called, PreparingRivals, nothing),
            (PreparingRivals, RivalsPrepared, RivalsReady, nothing),
            (RivalsReady, Called, Tuning, Action::Tune),
            (Tuning, Called, Tuning, nothing),
            (Tuning, CallFailed, Measuring { due_at: 11 }, nothing),
            (
                Tuning,
                Tuned { has_winner: false },
                Measuring { due_at: 11 },
                nothing,
            ),
            (Tuning, Tuned { has_winner: true }, Replanning, Action::Replan),
            (Replanning, Called, Replanning, nothing),
            (Replanning, CallFailed, Reused { due_at: 11 }, nothing),
            (Replanning, Confirmed, Measuring { due_at: 11 }, nothing),
            (Replanning, ReplanFailed, Fixed, nothing),
        ];
        for (state, event, next, action) in table {
            let (after, asked) = Lifecycle {
                calls: 10,
                sampled_calls: 7,
                ..Lifecycle::new(state)
            }
            .next(event);
            assert_eq!((after.state, asked), (next, action), "{state:?} on {event:?}");
        }
    }

    /// The calls at which a plan is timed and at which it is planned again, when every sample is the same.
    fn history(calls: u64, verdict: Verdict, skipped_setup_ns: Option<u64>) -> (Vec<u64>, Vec<u64>) {
        let (mut life, mut sampled, mut replanned) =
            (Lifecycle::new(PlanState::SOLVED), Vec::new(), Vec::new());
        for call in 1..=calls {
            let mut action;
            (life, action) = life.next(Called);
            if let (Action::Sample { calls }, Sampled(sample)) = (action, sample(verdict, skipped_setup_ns)) {
                sampled.push(call);
                (life, action) = life.next(Sampled(Sample { calls, ..sample }));
            }
            if action == Action::Replan {
                replanned.push(call);
                life = life.next(Confirmed).0;
            }
        }
        (sampled, replanned)
    }

    #[test]
    fn a_passing_plan_is_left_alone_unless_it_is_far_off() {
        let Sampled(repaid) = sample(Verdict::Unsettled, Some(0)) else {
            unreachable!()
        };
        let after = |is_far_off| {
            let life = Lifecycle::new(Sampling).passing_for(64);
            let (life, action) = life.next(Sampled(Sample {
                is_far_off,
                calls: 9,
                ..repaid
            }));
            (life.state, action)
        };
        assert_eq!(after(false), (Settled { due_at: 64 }, Action::None));
        assert_eq!(after(true), (Replanning, Action::Replan));
    }

    #[test]
    fn a_session_that_never_settles_gets_a_bounded_run_of_samples() {
        let (sampled, _) = history(80, Verdict::Unsettled, None);
        assert_eq!(sampled, (2..=50).chain([60, 70, 80]).collect::<Vec<_>>());
    }

    #[test]
    fn a_skipped_setup_is_weighed_when_the_calls_have_cost_as_much_and_then_at_each_doubling() {
        let (_, replanned) = history(500, Verdict::Settled, Some(10_000_000));
        assert_eq!(replanned, [102, 213, 434]);
    }
}
