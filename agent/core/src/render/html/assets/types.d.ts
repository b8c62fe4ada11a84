// What data.rs writes. Times are microseconds since the start of tracing, and lengths microseconds.

/** Each number is the rise from the one before, and the first from 0. */
type Differences = number[];
/** `starting` is the part of an exec before its timer starts. No segment has it. */
type State = 'starting' | 'throttled' | 'queued' | 'running' | 'blocked' | 'unknown';

interface Trace {
  start: string;
  length: number;
  /** From here on, windows and CPU use were not gathered. */
  fullFrom: number | null;
  /** Starts and ends in turn, as in `stalled` and `edges`. */
  lossy: Differences;
  containers: Container[];
}

interface Container {
  label: string;
  /** An index of `probes`. */
  worst: number | null;
  stalled: Differences;
  lanes: { cpu: number; estimated: boolean; edges: Differences }[];
  instances: Instance[];
  restarts: { at: number; reason: string }[];
  probes: Probe[];
}

interface Instance {
  from: number;
  to: number;
  readAt: Differences;
  used: Differences;
  limits: { from: number; millicores: number | null }[];
}

interface Probe {
  at: number;
  start: string;
  title: string;
  outcome: string;
  failed: boolean;
  nearMiss: boolean;
  status: number | null;
  streak: string | null;
  duration: number;
  deadline: number | null;
  deadlineAssumed: boolean;
  /** The deadline counts from this long after `at`. */
  timerStart: number;
  overlap: number;
  total: number;
  time: Record<State, number>;
  cause: { text: string; sureness: 'measured' | 'suspected' | 'unknown' } | null;
  explanation: string;
  segments: Segment[];
}

type Segment = [
  at: number,
  length: number,
  state: State,
  thread: number | null,
  wait?: string | null,
  peer?: string | null,
  behindLock?: boolean,
];

/** One strip of the chart. */
interface Panel {
  readonly title: string;
  readonly height: number;
  draw(pen: Pen, view: View, top: number): void;
}
