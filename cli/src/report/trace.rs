//! A call's timeline in the Trace Event format, which Perfetto and `chrome://tracing` open.

use placewise::{Event, EventKind};
use serde_json::json;

/// One track for planning and set-up, one for each device's steps, and one for each device's copies.
pub fn to_json(timeline: &[Event]) -> String {
    let mut tracks: Vec<String> = Vec::new();
    let mut events =
        vec![json!({ "ph": "M", "name": "process_name", "pid": 1, "args": { "name": "placewise" } })];
    for event in timeline {
        let (category, track) = match event.kind {
            EventKind::Step => ("step", event.device.to_string()),
            EventKind::Transfer => ("transfer", format!("{} copies", event.device)),
            EventKind::Prepare => ("prepare", "planning and set-up".into()),
            _ => ("plan", "planning and set-up".into()),
        };
        let thread = 1 + tracks
            .iter()
            .position(|known| *known == track)
            .unwrap_or(tracks.len());
        if thread > tracks.len() {
            events.push(json!({ "ph": "M", "name": "thread_name", "pid": 1, "tid": thread, "args": { "name": track } }));
            tracks.push(track);
        }
        events.push(json!({
            "ph": "X",
            "name": &*event.name,
            "cat": category,
            "pid": 1,
            "tid": thread,
            "ts": event.start_ns as f64 / 1e3,
            "dur": event.duration_ns as f64 / 1e3,
            "args": { "device": &*event.device, "bytes": event.bytes },
        }));
    }
    json!({ "displayTimeUnit": "ns", "traceEvents": events }).to_string() + "\n"
}
