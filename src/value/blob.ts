import { TensorlaneError } from "../errors.js";
import { type AllowList, checkAllowed, withoutSecrets } from "./allow-list.js";
import { download } from "./download.js";
import { s3ObjectOf } from "./s3-url.js";

export const MAX_BLOB_BYTES = 256 * 2 ** 20;

type S3Reader = (url: URL, maxBytes: number) => Promise<Uint8Array>;
let s3Reader: S3Reader | undefined;
const confinements = new WeakMap<BlobValue, AllowList>();

/** Called by a process that does the work. This layer runs at the edge, so it cannot load AWS's SDK itself. */
export function installS3Reader(reader: S3Reader): void {
  s3Reader = reader;
}

/** A file's content: bytes in hand, or a URL that only the step that reads it fetches. */
export class BlobValue {
  /** The file name or URL that it came from, if known. */
  readonly source: string | undefined;
  /** @internal */
  readonly content: Uint8Array | URL;
  #download: Promise<Uint8Array> | undefined;
  #origin: { readonly blob: BlobValue; readonly receive: (bytes: Uint8Array) => Uint8Array } | undefined;

  constructor(content: Uint8Array | URL, source?: string) {
    if (content instanceof URL) checkUrl(content);
    this.content = content;
    this.source = source ?? (content instanceof URL ? withoutSecrets(content) : undefined);
  }

  async bytes(): Promise<Uint8Array> {
    const { content } = this;
    if (!(content instanceof URL)) return content;
    this.#download ??= this.#fetch(content).catch((error: unknown) => {
      this.#download = undefined;
      throw error;
    });
    return this.#download;
  }

  /** @internal A blob of the same URL that shares this one's download, and passes the bytes through `receive`. */
  withDownload(receive: (bytes: Uint8Array) => Uint8Array): BlobValue {
    const copy = new BlobValue(this.content, this.source);
    copy.#origin = { blob: this.#origin?.blob ?? this, receive };
    return confine(copy, confinementOf(this));
  }

  #fetch(url: URL): Promise<Uint8Array> {
    if (this.#origin !== undefined) return this.#origin.blob.bytes().then(this.#origin.receive);
    return url.protocol === "s3:" ? readFromS3(url) : download(url, MAX_BLOB_BYTES, confinementOf(this));
  }
}

/** Refuses a blob whose URL is not on the list, and holds its redirects to the list, wherever it is read. */
export function confine(blob: BlobValue, allowed: AllowList | undefined): BlobValue {
  if (allowed === undefined || !(blob.content instanceof URL)) return blob;
  checkAllowed(allowed, blob.content, "The gateway's allowUrls (--allow-url) does not have this URL");
  confinements.set(blob, allowed);
  return blob;
}

export function confinementOf(blob: BlobValue): AllowList | undefined {
  return confinements.get(blob);
}

function checkUrl(url: URL): void {
  if (url.protocol === "s3:") {
    if (s3ObjectOf(url).key !== "") return;
    throw new TensorlaneError("invalid_input", `${url.href} names no object. Write s3://bucket/key.`);
  }
  if (url.protocol === "http:" || url.protocol === "https:") return;
  throw new TensorlaneError("invalid_input", `A blob's URL must be http, https or s3, not ${url.protocol}`);
}

async function readFromS3(url: URL): Promise<Uint8Array> {
  if (s3Reader !== undefined) return s3Reader(url, MAX_BLOB_BYTES);
  throw new TensorlaneError(
    "invalid_config",
    `Only a worker or an in-process runtime reads ${withoutSecrets(url)}. Read it in a step.`,
  );
}
