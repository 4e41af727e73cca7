/** The flags that several commands take, and the parsers of flags' values. */
import { InvalidArgumentError, Option } from "commander";
import { toMilliseconds } from "../core/util/duration.js";

/**
 * A command lists the ones that it takes under `shared` in program.ts.
 *
 * "(env: NAME)" in a description only documents the variable, which `settings.ts` or the command reads. Commander's
 * own `.env()` would hide whether a flag was typed, and some settings are errors only as flags.
 */
export const SHARED_FLAGS = {
  config: () => new Option("--config <file>", "the config file (default: the nearest tensorlane.config.ts)"),
  redis: () => new Option("--redis <url>", "the Redis that holds runs and queues (env: TENSORLANE_REDIS)"),
  prefix: () =>
    new Option(
      "--prefix <prefix>",
      "separates deployments on one Redis (default: tensorlane, env: TENSORLANE_PREFIX)",
    ),
  blobs: () =>
    new Option(
      "--blobs <url>",
      "an s3://bucket/prefix for large values; set it for every process (env: TENSORLANE_BLOBS)",
    ),
  noDurable: () =>
    new Option("--no-durable", "accept a Redis that can lose runs (env: TENSORLANE_DURABLE=false)"),
  /** List it after `redis`, or Commander makes `true` the default of `--redis`. */
  noRedis: () => new Option("--no-redis", "work in this process, even if a Redis is configured"),
  triton: () =>
    new Option(
      "--triton <address>",
      "Triton's host:port or grpcs:// for gRPC, http:// or https:// for REST, with commas between replicas (env: TENSORLANE_TRITON)",
    ),
  server: () => new Option("--server <name>", "one of the config file's named servers").conflicts("triton"),
  models: () =>
    new Option("--models <dir>", "a model repository, searched before downloading (env: TENSORLANE_MODELS)"),
  gallery: () =>
    new Option(
      "--gallery <location>",
      "a file, folder or postgres:// URL of known faces (default: the nearest tensorlane.gallery, env: TENSORLANE_GALLERY)",
    ),
  namespace: () => new Option("--namespace <name>", 'the tenant whose people to use (default: "default")'),
  faceModels: () =>
    new Option(
      "--pipeline <file>",
      "a module that exports the detector and embedder to use (default: those of faces)",
    ),

  input: () => new Option("--input <json>", "the input's other fields; @FILE reads them from a file"),
  file: () => repeatable("--file <field=path>", "fill a blob field of every input"),
  encoding: () => new Option("--encoding <label>", "the encoding of text files (default: utf-8)"),
  allowUrl: () =>
    repeatable(
      "--allow-url <host>",
      "a private host or s3:// folder that input files and redirects may name",
      "TENSORLANE_ALLOW_URLS",
    ),
  noFuse: () => new Option("--no-fuse", "make a job of every top-level node"),
  concurrency: () =>
    new Option(
      "--concurrency <n>",
      "jobs at once for each pipeline, lane and process; for run, also inputs at once (default: 16, env: TENSORLANE_CONCURRENCY)",
    ).argParser(wholeNumber(1)),

  json: () => new Option("--json", "print JSON, one line for each result"),
  events: () => new Option("--events", "print each event as a JSON line").conflicts("json"),
  profileOut: () => new Option("--profile-out <file>", "write the profiles to one trace file"),
  profileFormat: () =>
    new Option(
      "--profile-format <format>",
      "that file's format, chrome by default; tfprof also writes FILE.oplog",
    ).choices(["chrome", "tfprof"]),
  force: () => new Option("--force", "overwrite an existing output file"),
  codeOut: () => new Option("--out <file>", "write the code to this file instead of stdout"),
  repository: () =>
    new Option(
      "--models <dir>",
      "read this repository instead of a server (env: TENSORLANE_MODELS)",
    ).conflicts("triton"),

  noAuth: () => new Option("--no-auth", "listen beyond loopback without an API key"),
  allowHost: () => repeatable("--allow-host <name>", "a host name to answer to when there is no key"),
  allowWebhook: () =>
    repeatable("--allow-webhook <host>", "a host that webhooks may go to", "TENSORLANE_ALLOW_WEBHOOKS"),
  logFormat: () =>
    new Option("--log-format <format>", "the log's format, by default text on a terminal and json elsewhere")
      .choices(["json", "text"])
      .env("TENSORLANE_LOG_FORMAT"),
  logLevel: () =>
    new Option("--log-level <level>", "the lowest level to log")
      .choices(["debug", "info", "warn", "error", "silent"])
      .default("info")
      .env("TENSORLANE_LOG_LEVEL"),
} satisfies Record<string, () => Option>;

export type SharedFlag = keyof typeof SHARED_FLAGS;

/** A flag whose values are collected into an array. `variable` is only named in the help. */
export function repeatable(flags: string, description: string, variable?: string): Option {
  return new Option(flags, `${description} (repeatable${variable ? `, env: ${variable}` : ""})`).argParser(
    (value, earlier: readonly string[] | undefined) => [...(earlier ?? []), value],
  );
}

export function wholeNumber(min: number, max = 1_000_000): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
    throw new InvalidArgumentError(`Give a whole number from ${min} to ${max}.`);
  };
}

export function aboveZero(text: string): number {
  if (Number(text) > 0) return Number(text);
  throw new InvalidArgumentError("Give a number above 0.");
}

/** Reads a duration as milliseconds, of at least `min`. A bare number is seconds. */
export function duration(min: number): (text: string) => number {
  return (text) => {
    const time = /^[\d.e+]+$/i.test(text) ? Math.ceil(Number(text) * 1000) : toMilliseconds(text);
    if (time >= min && Number.isFinite(time)) return time;
    throw new InvalidArgumentError(
      `Give a number of seconds, or text such as 30s or 2h${min > 0 ? `, of at least ${min} ms` : ""}.`,
    );
  };
}

export function probability(text: string): number {
  if (Number(text) > 0 && Number(text) < 1) return Number(text);
  throw new InvalidArgumentError("Give a number above 0 and below 1, such as 0.001.");
}

/** Adds one `--label name=value` to the earlier ones. */
export function addLabel(
  text: string,
  earlier: Readonly<Record<string, string>> = {},
): Record<string, string> {
  const [name = "", ...value] = text.split("=");
  if (name === "" || value.length === 0) throw new InvalidArgumentError("Write it as name=value.");
  if (Object.hasOwn(earlier, name)) throw new InvalidArgumentError("A run has one value for each label.");
  return { ...earlier, [name]: value.join("=") };
}
