import type { S3Client } from "@aws-sdk/client-s3";
import { invalidConfig, invalidInput, TensorlaneError } from "../../core/errors.js";
import { checkedDuration, type Duration, type DurationRange } from "../../core/util/duration.js";
import { checkOptionNames } from "../../core/util/option-names.js";
import { MAX_BLOB_BYTES } from "../../core/value/blob.js";
import { s3UrlOf } from "../../core/value/s3-url.js";
import type { Uploads } from "../../engine/ports/uploads.js";
import { isCount } from "../../pipeline/checks.js";
import { Bucket, checkedFolder } from "./bucket.js";

/** The limits of AWS's signatures. */
const TTL: DurationRange = [
  "a duration from 1 second to 7 days",
  (time) => time >= 1000 && time <= 7 * 24 * 60 * 60_000,
];

/** The options of `s3Uploads`. */
export interface S3UploadOptions {
  /** The bucket's name alone, without `s3://`. Signing does not check that it exists. */
  readonly bucket: string;
  /** A folder in the bucket. Callers may name any object in it. Default: `uploads`. */
  readonly prefix?: string;
  /** Default: one that AWS's standard environment sets up. Callers must be able to reach its endpoint. */
  readonly client?: S3Client;
  /** The largest upload, in bytes. Default, and at most: 256 MiB. */
  readonly maxBytes?: number;
  /**
   * The time within which an upload must start, up to 7 days. Default: 15 minutes. A URL also expires with the
   * credentials that signed it.
   */
  readonly ttl?: Duration;
}

/**
 * Lets a gateway's callers send files straight to S3, each by a presigned PUT of one exact size to a random key. A URL
 * can be used again until it expires. It needs `@aws-sdk/client-s3` and `@aws-sdk/s3-request-presigner`.
 *
 * @example
 * const gateway = createGateway({ runtime, apiKey, uploads: s3Uploads({ bucket: "photos" }) });
 *
 * @example A caller, in a shell
 * ```sh
 * grant=$(curl -H "$AUTH" --json "{\"size\": $(wc -c <big.jpg)}" "$API/v1/uploads")
 * curl -T big.jpg "$(jq -r .upload.url <<<"$grant")"
 * curl -H "$AUTH" --json "$(jq '{image: {url}}' <<<"$grant")" "$API/v1/pipelines/faces/runs?wait=20"
 * ```
 */
export function s3Uploads(options: S3UploadOptions): Uploads {
  checkOptionNames("s3Uploads", options, ["bucket", "prefix", "client", "maxBytes", "ttl"]);
  const { prefix: folder = "uploads", maxBytes = MAX_BLOB_BYTES } = options;
  const { bucket, prefix, client } = checkedFolder({
    bucket: options.bucket,
    prefix: folder,
    client: options.client,
  });
  if (!isCount(maxBytes) || maxBytes > MAX_BLOB_BYTES) {
    throw invalidConfig(
      `maxBytes must be a whole number from 1 to ${MAX_BLOB_BYTES}, the most that a worker reads.`,
    );
  }
  const ttl = checkedDuration("ttl", options.ttl ?? "15m", TTL);
  const objects = new Bucket({ name: bucket, absent: "invalid_config", client });
  return {
    location: s3UrlOf({ bucket, key: prefix.slice(0, -1) }),
    async create(size) {
      if (!Number.isSafeInteger(size) || size < 0) {
        throw invalidInput("size must be the file's length in bytes.");
      }
      if (size > maxBytes) {
        throw new TensorlaneError("too_large", `An upload may have ${maxBytes} bytes, and this has ${size}.`);
      }
      const key = prefix + crypto.randomUUID();
      const { url, expiresAt } = await objects.presignPut(key, size, Math.floor(ttl / 1000));
      return {
        url: s3UrlOf({ bucket, key }),
        upload: { method: "PUT", url, headers: { "content-length": String(size) } },
        expiresAt,
      };
    },
  };
}
