/** The config file: its type, how it is found, and how it is validated. */
import { existsSync, lstatSync, type Stats, statSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import * as z from "zod";
import { invalidConfig } from "../core/errors.js";
import { A_DURATION, toMilliseconds } from "../core/util/duration.js";
import { isPlainObject, kindOf } from "../core/util/objects.js";
import { isAddress } from "../faces/gallery/location.js";
import { isPipeline } from "../pipeline/graph.js";
import type { RuntimeOptions, WorkerOptions } from "../runtime/options.js";
import type { WebhookOptions } from "../runtime/webhooks.js";

/**
 * The default export of `tensorlane.config.ts`: a worker's options, and the settings below. Each command takes what it
 * needs. Flags and `TENSORLANE_` variables override it, and its paths are relative to the file.
 *
 * @example
 * export default {
 *   pipelines: [faces],
 *   redis: "redis://localhost:6379",
 *   triton: "localhost:8001",
 * } satisfies Config;
 */
export interface Config extends Partial<Omit<WorkerOptions, "webhooks" | "metrics" | "harness">> {
  /** The address of Redis, such as `redis://localhost:6379`. Set this or `backend`. With neither, commands work in-process. */
  readonly redis?: string;
  /** Separates deployments that share the server in `redis`. Default: `tensorlane`. */
  readonly prefix?: string;
  /** Set to `false` to accept a server in `redis` that can lose runs. That applies to the whole deployment. */
  readonly durable?: boolean;
  /** The waiting jobs at which new runs are refused, for each priority. With `backend`, set it in that instead. */
  readonly maxDepth?: RuntimeOptions["maxDepth"];
  /** An `s3://bucket/prefix` that keeps large inputs and values out of Redis. Every process needs the same one. */
  readonly blobs?: string;
  /** The known faces: a file, a folder or a `postgres://` URL. Resource factories get it as `options.gallery`. */
  readonly gallery?: string;
  /**
   * The secret that signs webhooks, and the hosts that they may go to. `TENSORLANE_WEBHOOK_SECRET` and
   * `TENSORLANE_ALLOW_WEBHOOKS` override each. A gateway on Redis needs only `allow`.
   */
  readonly webhooks?: Partial<WebhookOptions>;
}

const DEFAULT_FILES = ["ts", "mts", "js", "mjs"].map((extension) => `tensorlane.config.${extension}`);

const text = z.string().min(1);
const oneOrMore = z.union([text, z.array(text)]);
// The options besides `url` are checked when the client is created.
const server = z.union([oneOrMore, z.looseObject({ url: oneOrMore })]);
const callback = z.custom((value) => typeof value === "function", "expected a function");

const FIELDS = {
  backend: z.custom((value) => isPlainObject(value) && "connect" in value, "expected redis(url)"),
  blobs: text,
  build: text,
  concurrency: z.int().positive(),
  durable: z.boolean(),
  gallery: text,
  lanes: z.array(text),
  logger: z.custom((value) => typeof value === "object", "expected a logger, such as pino's"),
  profiles: z.boolean(),
  maxDepth: z.strictObject({ live: z.int().positive(), batch: z.int().positive() }).partial(),
  maxLogBytes: z.number().nonnegative(),
  models: text,
  onDownload: callback,
  onError: callback,
  options: z.record(z.string(), z.unknown()),
  outageWait: z.custom((value) => toMilliseconds(value) >= 0, `expected ${A_DURATION}`),
  pipelines: z.array(z.custom(isPipeline, "expected a pipeline")),
  prefix: text,
  redis: text,
  resources: z.record(z.string(), z.unknown()),
  triton: z.union(
    [server, z.record(z.string(), server)],
    "expected an address, options with a url, or several by name",
  ),
  webhooks: z.strictObject({ secret: oneOrMore, allow: z.array(text) }).partial(),
} satisfies Record<keyof Config, z.ZodType>;

const schema = z
  .strictObject(FIELDS)
  .partial()
  .refine(({ backend, redis, prefix }) => !(backend && (redis ?? prefix)), {
    error: "give either backend, or redis and prefix",
  })
  .refine(({ backend, durable }) => !backend || durable === undefined, {
    error: "with backend, durable belongs in its options: redis(url, { durable })",
  });

export function findConfig(): string | undefined {
  return findUp(DEFAULT_FILES, "--config");
}

/** Reads the named config file, or the nearest one. With neither, the config is empty. */
export async function readConfig(path = findConfig()): Promise<Config> {
  if (path === undefined) return {};
  if (!existsSync(path)) throw invalidConfig(`There is no config file ${path}.`);
  const exported = await (await import("./user-module.js")).importDefault(path);
  if (!isPlainObject(exported)) {
    throw invalidConfig(
      `The default export of ${path} is ${kindOf(exported)}. Write: export default { ... }`,
    );
  }
  const { data, error } = schema.safeParse(exported);
  if (error) throw invalidConfig(`${path} is wrong: ${error.issues.map(explain).join("; ")}.`);
  const config = data as Config;
  const beside = (folder: string | undefined): string | undefined => folder && resolve(dirname(path), folder);
  // `options.gallery` need not be a string: a user's own resource factory may take anything.
  const option = config.options?.gallery;
  const location = config.gallery ?? (typeof option === "string" ? option : undefined);
  const gallery = isAddress(location ?? "") ? location : beside(location);
  return { ...config, models: beside(config.models), gallery };
}

function explain({ code, path, message }: z.core.$ZodIssue): string {
  if (code === "unrecognized_keys" && path.length === 0)
    return `${message}. The keys are ${Object.keys(FIELDS).join(", ")}`;
  return path.length > 0 ? `${path.join(".")}: ${message}` : message;
}

/**
 * Returns the first of `names` in the current folder or else the nearest one above it, as git finds a repository.
 * The search ends before the folder `ceiling`.
 */
export function findUp(names: readonly string[], flag: string, ceiling?: string): string | undefined {
  if (process.cwd() === ceiling) return undefined;
  const here = names.find((name) => statOf(name, lstatSync));
  if (here !== undefined) return here;
  for (let folder = process.cwd(); folder !== dirname(folder) && dirname(folder) !== ceiling; ) {
    folder = dirname(folder);
    const path = names.map((name) => join(folder, name)).find((each) => statOf(each, lstatSync));
    if (path === undefined) continue;
    // Anybody can write to a parent such as /tmp. A config file is executed, and a gallery decides identities.
    if (!isTrusted(statOf(path, lstatSync)) || !isTrusted(statOf(path, statSync)))
      throw invalidConfig(`${path} belongs to another user. To use it, or another, give ${flag}.`);
    return path;
  }
  return undefined;
}

function statOf(path: string, stat: (path: string) => Stats): Stats | undefined {
  try {
    return stat(path);
  } catch {
    return undefined;
  }
}

/** Windows has no user ids, and reports 0 as every file's owner. */
function isTrusted(stats: Stats | undefined): boolean {
  const own = process.geteuid?.();
  return !stats || [0, own, own === 0 && Number(process.env.SUDO_UID)].includes(stats.uid);
}
