export { toChromeTrace } from "./files/chrome-trace.js";
export { toTfprof } from "./files/tfprof.js";
export { createMetrics } from "./metrics/metrics.js";
export type { Metrics } from "./metrics/port.js";
export { serveMetrics } from "./metrics/serve.js";
