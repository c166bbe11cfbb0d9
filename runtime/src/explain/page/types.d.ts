// The data that mod.rs writes into the page.

type Fact = [label: string, text: string];

interface PageData {
  title: string;
  headline: string;
  facts: Fact[];
  remarks: string[];
  parts: Part[];
  costliest: Costly[];
  placements: { label: string; warm: string; objective: string; ratio: string }[];
  objective: string;
  curves: Curve[];
  stages: Stage[];
}

/** A stage, or work between stages, over a whole call. */
interface Part {
  name: string;
  stage: number | null;
  runs: number;
  ns: number;
  predicted: string;
  measured: string;
  bytes: string;
}

/** Regions or copies whose names differ only in their numbers. */
interface Costly {
  name: string;
  repeats: string;
  place: string;
  predicted: string;
  measured: string;
  stage: number;
  node: number | null;
}

interface Curve {
  memory: string;
  points: { limit_bytes: number; call_ns: number | null; limit: string; time: string; remark: string }[];
}

interface Stage {
  name: string;
  ns: number;
  time: string;
  lanes: number;
  /** The devices' come first, in the order of their lanes. */
  tracks: { name: string; lane: number | null }[];
  memories: MemoryUse[];
  timings: { node: number; predicted_ns: number; measured_ns: number }[];
  foremost: number | null;
  nodes: PlanNode[];
  edges: [from: number, to: number][];
}

interface MemoryUse {
  name: string;
  peak: string;
  lane: number;
  capacity: number | null;
  steps: [start_ns: number, bytes: number][];
}

interface Interval {
  track: number;
  start_ns: number;
  ns: number;
}

interface PlanNode {
  kind: "region" | "transfer" | "input" | "output";
  label: string;
  suffix: string;
  operators: string[];
  lane: number;
  from_lane: number;
  interval: Interval | null;
  predicted: string;
  measured: string;
  detail: { title: string; reasons: string[]; facts: Fact[]; choices: Choice[] };
}

interface Choice {
  chosen: boolean;
  device: string;
  kind: string;
  identity: string;
  time: string;
  outcome: string;
  facts: Fact[];
}

type Child = Node | string | Child[];
type Attributes = Record<string, string | number>;
