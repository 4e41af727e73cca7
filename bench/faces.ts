/** The `faces` pipeline beside hand-written Python, Ray Serve and a BullMQ flow, on real Triton. Linux only. */
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Argument, Command, InvalidArgumentError } from "commander";
import { wholeNumber } from "../src/cli/arguments.js";
import { KINDS, runCases, type Settings } from "./faces/cases.js";
import { drawChart } from "./faces/chart.js";
import { CONTENDERS, type Name } from "./faces/contenders.js";
import { SIZES } from "./faces/photos.js";
import { type Outcome, otherLoad, reportTargets } from "./faces/report.js";
import { install, leaveNetwork } from "./faces/setup.js";

const NAMES = Object.keys(CONTENDERS) as Name[];
const CHART = join(import.meta.dirname, "../docs/images/faces-bench.svg");
/** The share of the machine that other processes may take in a run that redraws the manual's chart. */
const QUIET = 0.1;

function positive(text: string): number {
  if (!(Number(text) > 0)) throw new InvalidArgumentError("It must be a number above 0.");
  return Number(text);
}

const command = new Command("npm run bench -- faces")
  .addArgument(
    new Argument("[filters...]", "models, photos and contenders; by default, all of each").choices([
      ...KINDS,
      ...SIZES,
      ...NAMES,
    ]),
  )
  .option("--rounds <count>", "turns for each contender", wholeNumber(1), 11)
  .option("--seconds <seconds>", "of a turn with instant models; real ones get twice that", positive, 1.5)
  .option("--warm-up <seconds>", "for each contender", positive, 15)
  .option("--in-flight <count>", "photos at once, in place of each contender's own number", wholeNumber(1))
  .option("--svg <file>", "draw the chart there; a full run on a quiet machine draws the manual's")
  .parse(process.argv.slice(3), { from: "user" });
const { svg, ...options } = command.opts<Omit<Settings, "kinds" | "names"> & { svg?: string }>();

function chosen<T extends string>(all: readonly T[]): readonly T[] {
  const named = all.filter((word) => command.args.includes(word));
  return named.length > 0 ? named : all;
}

const settings = { ...options, kinds: chosen(KINDS), names: chosen(NAMES) };
install();
// Ray opens many ports, not all of them on loopback.
if (settings.names.includes("ray")) leaveNetwork();

// Exit handlers wake what is paused, so that it can end too.
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(1));

const outcomes: Outcome[] = [];
for (const size of chosen(SIZES)) outcomes.push(...(await runCases(size, settings)));
reportTargets(outcomes);

const isFull = command.args.length === 0;
const chart = svg ?? (isFull && outcomes.every((outcome) => otherLoad(outcome) <= QUIET) ? CHART : undefined);
if (chart) {
  writeFileSync(chart, drawChart(outcomes));
  console.log(`\nThe chart is in ${chart}.`);
} else if (isFull) {
  console.log("\nThe machine was not quiet, so the chart stays as it was.");
}
