//! Internal to placewise: costs, machine profiles, fitting and feedback.
