/** Reads the TENSORLANE_ variables, for the queue worker and the Lambda functions. */
import { type Backend, TensorlaneError } from "tensorlane";
import { redis } from "tensorlane/redis";
import { withS3 } from "tensorlane/s3";

/** A variable that is not set at deployment arrives empty. */
export function setting(name: string): string | undefined {
  return process.env[`TENSORLANE_${name}`]?.trim() || undefined;
}

export function listSetting(name: string): string[] | undefined {
  const entries = (setting(name) ?? "").split(/\s*,\s*/).filter((entry) => entry !== "");
  return entries.length > 0 ? entries : undefined;
}

function booleanSetting(name: string): boolean | undefined {
  const text = setting(name);
  if (text === undefined) return undefined;
  if (text !== "true" && text !== "false") refuse(`TENSORLANE_${name} must be true or false.`);
  return text === "true";
}

export function folderSetting(name: string): { bucket: string; prefix?: string } | undefined {
  const url = setting(name);
  if (url === undefined) return undefined;
  const [, bucket = "", prefix] =
    /^s3:\/\/([^/]+)\/?(.*)$/.exec(url) ?? refuse(`TENSORLANE_${name} must be s3://bucket/prefix.`);
  return { bucket, prefix: prefix || undefined };
}

export function backendOfEnvironment(): Backend {
  const url = setting("REDIS") ?? refuse("Set TENSORLANE_REDIS to the address of Redis.");
  const queues = redis(url, { prefix: setting("PREFIX"), durable: booleanSetting("DURABLE") });
  const blobs = folderSetting("BLOBS");
  return blobs === undefined ? queues : withS3(queues, blobs);
}

export function refuse(message: string): never {
  throw new TensorlaneError("invalid_config", message);
}
