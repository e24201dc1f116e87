// The parts of qtool's JSON that the pages read.

export interface Metrics {
  sqnr_db: number;
  cosine: number;
  mse: number;
  max_error: number;
  worst_sample: string;
}

export interface Histogram {
  lo: number;
  hi: number;
  counts: number[];
}

export interface Channels {
  count: number;
  usual: number;
  wide: number[];
  group: number;
  lo: number[];
  hi: number[];
}

export interface Range {
  place: "input" | "output";
  tensor: string;
  inside: boolean;
  rescaled: boolean;
  type: string;
  lo: number;
  hi: number;
  min: number;
  max: number;
  rounding_sqnr_db: number;
  clipping_sqnr_db: number;
  histogram?: Histogram;
  channels?: Channels;
}

export interface Weight {
  sqnr_db: number;
  type: string;
  granularity?: string;
  worst_channel: number;
  worst_channel_sqnr_db: number;
  channel_sqnr_db?: number[];
}

export interface Layer {
  id: string;
  rank: number;
  name: string;
  op: string;
  module: string;
  nodes: string[];
  candidate: string;
  tensor: string;
  reads: string[];
  subgraph?: string;
  never_ran?: boolean;
  output_share: number | null;
  time_share: number | null;
  bytes_share: number | null;
  sqnr_db: number | null;
  local_sqnr_db: number | null;
  weight_sqnr_db: number | null;
  accumulated: Metrics | null;
  local: Metrics | null;
  weight: Weight | null;
  inputs?: (Metrics & { tensor: string })[];
  cause: string | null;
  causes: Record<string, number> | null;
  ranges?: Range[];
  histogram?: Histogram;
  channels?: Channels;
  flags?: { kind: string; message: string }[];
}

export interface Module {
  name: string;
  layers: number;
  output_share: number | null;
  time_share: number | null;
  bytes_share: number | null;
  sqnr_db: number | null;
  local_sqnr_db: number | null;
  worst_layer: string;
}

export interface Comparison {
  layers: Layer[];
  modules: Module[];
  causeNames: Record<string, string>;
}

export interface Trial {
  change: string;
  sqnr_db: number;
  accuracy_drop: number | null;
  speedup: number | null;
  bytes: number;
  kept: boolean;
}

export interface Tuning {
  trials: Trial[];
  target: number | null;
}
