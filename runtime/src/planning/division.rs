//! Offers to run a region by rows: divided between a device and the host, or on the device in pieces that fit.
//!
//! Such an offer reads and writes the host's memory, and copies each piece through its scratch.

use std::ops::Range;
use std::sync::Arc;

use placewise_placement::{CandidateKind, Cost};
use placewise_program::region::{FewerRows, Region, Rows};
use placewise_providers::contract::{MemorySpace, Offer, Span};

use super::offers::drop_unsupported;
use super::setups::saturating_sum;
use super::{PlanningInput, PricedOffer};
use crate::devices::DeviceSnapshot;

/// The offers that give the device one to seven eighths of the rows.
const DIVIDED: [&str; 7] = [
    "divided-1",
    "divided-2",
    "divided-3",
    "divided-4",
    "divided-5",
    "divided-6",
    "divided-7",
];
const PIECES: &str = "pieces";
/// In a stage of more regions than this, few have all their operands on the host, and none is much of the whole.
const MAX_REGIONS: usize = 16;
/// Dividing can gain only where the slower of the two takes less than this many times the quicker's time.
const MAX_IMBALANCE: u64 = 6;
/// It is not worth the host's and the device's fixed costs for a region that takes less than this.
const MIN_DIVIDED_NS: u64 = 20_000;
/// A queue stages a download up to this size without blocking, so that it need not wait until the host's part is done.
const EARLY_DOWNLOAD_BYTES: usize = 256 << 10;

pub(crate) struct Division {
    pub rows: usize,
    /// For each of the region's inputs, whether a part takes only its own rows of it.
    pub is_divided: Vec<bool>,
    /// Together with the host's part they cover the rows.
    pub on_device: Vec<Part>,
    pub on_host: Option<Part>,
    /// Whether the device's results are sent for before the host does its part.
    pub downloads_early: bool,
}

impl Division {
    /// What a reader of the plan should know.
    pub(super) fn note(&self) -> String {
        match &self.on_host {
            Some(part) => format!(
                "divided, with {} of its {} rows on the host",
                part.rows.len(),
                self.rows
            ),
            None => {
                let piece_rows = self.on_device.first().map_or(0, |part| part.piece_rows);
                format!(
                    "run in pieces of {piece_rows} of its {} rows, since the whole does not fit",
                    self.rows
                )
            }
        }
    }
}

/// Some rows, which are run a piece at a time.
pub(crate) struct Part {
    pub rows: Range<usize>,
    pub piece_rows: usize,
    pub piece: FewerRows,
    pub offer: Offer,
    piece_ns: u64,
}

/// The times of a device's parts, and the bytes that they copy.
#[derive(Default)]
struct DeviceTimes {
    upload_ns: u64,
    launch_ns: u64,
    download_ns: u64,
    uploaded_bytes: u64,
    downloaded_bytes: u64,
}

struct Divider<'a> {
    input: PlanningInput<'a>,
    device: &'a DeviceSnapshot,
    index: usize,
    region: &'a Region,
    rows: Rows<'a>,
}

/// `own` has the device's offers for the whole region.
pub(super) fn offers(
    input: PlanningInput<'_>,
    device: &DeviceSnapshot,
    index: usize,
    own: &[PricedOffer],
) -> Vec<PricedOffer> {
    let PlanningInput { stage, machine, .. } = input;
    let region = &stage.regions[index];
    let capacity = machine[device.memory].capacity().unwrap_or(u64::MAX);
    let is_too_large = region.boundary_bytes() as u64 > capacity / 2;
    let may_share = stage.regions.len() <= MAX_REGIONS
        && device.provider.runs_ahead()
        && machine.mode.allows_host()
        && stage.pin(index).is_none();
    if !device.has_own_memory() || !(is_too_large || may_share && is_balanced(input, device, region, own)) {
        return Vec::new();
    }
    let Some(rows) = region.rows() else {
        return Vec::new();
    };
    let divider = Divider {
        input,
        device,
        index,
        region,
        rows,
    };
    if is_too_large {
        return Vec::from_iter(divider.in_pieces(capacity));
    }
    (1..)
        .zip(DIVIDED)
        .filter_map(|(eighths, name)| divider.shared(eighths, name))
        .collect()
}

fn is_balanced(
    input: PlanningInput<'_>,
    device: &DeviceSnapshot,
    region: &Region,
    own: &[PricedOffer],
) -> bool {
    let Some(launch_ns) = own.iter().filter_map(|priced| priced.cost.total_ns()).min() else {
        return false;
    };
    let times = DeviceTimes::of_copies(device, region, 1);
    let device_ns = saturating_sum([times.upload_ns, launch_ns, times.download_ns]);
    let host_ns = quickest(input.machine.host(), region).map_or(0, |(_, host_ns)| host_ns);
    host_ns >= MIN_DIVIDED_NS && host_ns.max(device_ns) < host_ns.min(device_ns).saturating_mul(MAX_IMBALANCE)
}

/// A device's quickest offer in its own memory. It packs no weight, since those of the whole region are there already.
fn quickest(device: &DeviceSnapshot, region: &Region) -> Option<(Offer, u64)> {
    let mut offers = Vec::new();
    device.provider.offer(region.into(), &mut offers).ok()?;
    drop_unsupported(device, &mut offers).ok()?;
    let memory = device.provider.memory();
    offers.retain(|offer| {
        (offer.reads, offer.writes) == (memory, memory)
            && offer.kind != CandidateKind::SharedRuntime
            && offer
                .setups
                .iter()
                .all(|setup| setup.resident_bytes == 0 && !device.bans.contains_key(&setup.key))
    });
    let priced = offers
        .into_iter()
        .filter_map(|offer| Some((device.rates.price(&offer.work).total_ns()?, offer)));
    priced
        .min_by_key(|(time, _)| *time)
        .map(|(time, offer)| (offer, time))
}

impl DeviceTimes {
    fn of_copies(device: &DeviceSnapshot, region: &Region, repeats: u64) -> Self {
        let mut times = Self::default();
        for value in region
            .inputs
            .iter()
            .map(|&input| &region.graph[input])
            .filter(|value| value.constant().is_none())
        {
            times.upload_ns += repeats * device.rates.upload.nanoseconds(value.bytes() as u64) as u64;
            times.uploaded_bytes += repeats * value.bytes() as u64;
        }
        for value in region.outputs.iter().map(|&output| &region.graph[output]) {
            times.download_ns += repeats * device.rates.download.nanoseconds(value.bytes() as u64) as u64;
            times.downloaded_bytes += repeats * value.bytes() as u64;
        }
        times
    }

    fn of_parts(device: &DeviceSnapshot, parts: &[Part]) -> Self {
        let mut total = Self::default();
        for part in parts {
            let repeats = (part.rows.len() / part.piece_rows) as u64;
            let copies = Self::of_copies(device, &part.piece.region, repeats);
            total.upload_ns += copies.upload_ns;
            total.launch_ns = total
                .launch_ns
                .saturating_add(part.piece_ns.saturating_mul(repeats));
            total.download_ns += copies.download_ns;
            total.uploaded_bytes += copies.uploaded_bytes;
            total.downloaded_bytes += copies.downloaded_bytes;
        }
        total
    }
}

impl Part {
    fn new(device: &DeviceSnapshot, whole: &Rows<'_>, rows: Range<usize>, piece_rows: usize) -> Option<Self> {
        let piece = whole.fewer(piece_rows)?;
        let (offer, piece_ns) = quickest(device, &piece.region)?;
        Some(Self {
            rows,
            piece_rows,
            piece,
            offer,
            piece_ns,
        })
    }

    /// The sizes of what a piece keeps on the device: its inputs but for the weights, its outputs, and its scratch.
    pub fn buffer_sizes(&self) -> impl Iterator<Item = usize> {
        let region = &self.piece.region;
        let values = region
            .inputs
            .iter()
            .chain(&region.outputs)
            .map(|&value| &region.graph[value]);
        values
            .filter(|value| value.constant().is_none())
            .map(|value| value.bytes())
            .chain([self.offer.scratch_bytes])
    }
}

impl Divider<'_> {
    /// Pieces that take a quarter of the room that the region's weights leave.
    fn in_pieces(&self, capacity: u64) -> Option<PricedOffer> {
        let (stage, count) = (self.input.stage, self.rows.count);
        let values = self.region.inputs.iter().chain(&self.region.outputs);
        let divided_bytes = saturating_sum(
            values
                .filter(|&&value| self.rows.divides(value))
                .map(|&value| stage.bytes(value)),
        );
        let room = capacity.checked_sub(self.region.boundary_bytes() as u64 - divided_bytes)? / 4;
        let piece_rows = usize::try_from(room / (divided_bytes / count as u64).max(1)).ok()?;
        let whole_rows = count - count.checked_rem(piece_rows).filter(|_| piece_rows < count)?;
        let mut parts = vec![Part::new(self.device, &self.rows, 0..whole_rows, piece_rows)?];
        if whole_rows < count {
            parts.push(Part::new(
                self.device,
                &self.rows,
                whole_rows..count,
                count - whole_rows,
            )?);
        }
        self.priced(PIECES, parts, None)
    }

    fn shared(&self, eighths: usize, name: &'static str) -> Option<PricedOffer> {
        let count = self.rows.count;
        let split = Some(count * eighths / 8).filter(|&split| split > count * (eighths - 1) / 8)?;
        let on_device = Part::new(self.device, &self.rows, 0..split, split)?;
        let on_host = Part::new(self.input.machine.host(), &self.rows, split..count, count - split)?;
        self.priced(name, vec![on_device], Some(on_host))
    }

    fn priced(&self, name: &'static str, on_device: Vec<Part>, on_host: Option<Part>) -> Option<PricedOffer> {
        let times = DeviceTimes::of_parts(self.device, &on_device);
        let scratch = |part: &Part| {
            part.buffer_sizes()
                .map(|bytes| bytes.next_multiple_of(Span::ALIGNMENT))
                .sum()
        };
        let mut offer = on_device[0].offer.clone();
        offer.name = name;
        offer.reads = MemorySpace::Host;
        offer.writes = MemorySpace::Host;
        offer.is_capturable = false;
        offer.scratch_bytes = on_device.iter().map(scratch).max()?;
        offer.setups.extend(
            on_device[1..]
                .iter()
                .flat_map(|part| part.offer.setups.iter().cloned()),
        );
        let work = offer.work.first_mut()?;
        work.uploaded_bytes = times.uploaded_bytes;
        work.downloaded_bytes = times.downloaded_bytes;
        if offer.scratch_bytes > self.input.machine[self.device.memory].largest_arena_bytes {
            return None;
        }
        // The host stages the copies, so only the device's own work and an early download run beside its part.
        let downloads_early = on_host.is_none() || times.downloaded_bytes <= EARLY_DOWNLOAD_BYTES as u64;
        let (early_ns, late_ns) = if downloads_early {
            (times.download_ns, 0)
        } else {
            (0, times.download_ns)
        };
        let together_ns = times
            .launch_ns
            .saturating_add(early_ns)
            .max(on_host.as_ref().map_or(0, |part| part.piece_ns));
        let mut priced = PricedOffer::new(self.device, self.index..self.index + 1, self.region, offer);
        let mut cost = Cost::execution(together_ns).with_confidence(priced.cost.confidence);
        cost.source = priced.cost.source;
        cost.upload_ns = times.upload_ns;
        cost.download_ns = late_ns;
        priced.cost = cost.with_scratch(priced.cost.scratch_bytes);
        priced.division = Some(Arc::new(Division {
            rows: self.rows.count,
            is_divided: self
                .region
                .inputs
                .iter()
                .map(|&input| self.rows.divides(input))
                .collect(),
            on_device,
            on_host,
            downloads_early,
        }));
        Some(priced)
    }
}
