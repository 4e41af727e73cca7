import { createHash } from "node:crypto";
import { open } from "node:fs/promises";
import type { PinnedFile } from "../pipeline/model.js";
import { onAbort } from "../util/abort.js";

const STALL_SECONDS = 30;

export interface DownloadOptions {
  readonly signal?: AbortSignal;
  readonly onProgress: (receivedBytes: number, totalBytes: number | undefined) => void;
}

export function downloadUrl({ repo, revision, file }: PinnedFile): string {
  const endpoint = (process.env.HF_ENDPOINT || "https://huggingface.co").replace(/\/+$/, "");
  const segments = [...repo.split("/"), "resolve", revision, ...file.split("/")];
  return [endpoint, ...segments.map(encodeURIComponent)].join("/");
}

/** Streams a pinned file to `path`. It rejects, with the reason as a clause, unless exactly the pinned bytes came. */
export async function download(pin: PinnedFile, path: string, options: DownloadOptions): Promise<void> {
  const file = await open(path, "wx");
  const transfer = new AbortController();
  let forget: (() => void) | undefined;
  const stall = setTimeout(
    () => transfer.abort(new Error(`nothing arrived for ${STALL_SECONDS} s`)),
    STALL_SECONDS * 1000,
  );
  try {
    forget = options.signal && onAbort(options.signal, () => transfer.abort());
    const response = await request(pin, transfer.signal);
    const totalBytes = Number(response.headers.get("content-length")) || undefined;
    const hash = createHash("sha256");
    let receivedBytes = 0;
    for await (const chunk of response.body ?? []) {
      hash.update(chunk);
      await file.appendFile(chunk);
      receivedBytes += chunk.length;
      stall.refresh();
      options.onProgress(receivedBytes, totalBytes);
    }
    const sha256 = hash.digest("hex");
    if (sha256 !== pin.sha256.toLowerCase()) {
      throw new Error(`the ${receivedBytes} bytes that arrived have sha256 ${sha256}, not ${pin.sha256}`);
    }
  } catch (error) {
    // fetch says only "fetch failed" or "terminated", and keeps the reason in `cause`.
    if (error instanceof TypeError && error.cause) throw error.cause;
    throw error;
  } finally {
    clearTimeout(stall);
    forget?.();
    transfer.abort();
    await file.close();
  }
}

async function request(pin: PinnedFile, signal: AbortSignal): Promise<Response> {
  const token = process.env.HF_TOKEN?.trim();
  // Uncompressed, so that Content-Length counts the bytes that we count.
  const headers = { "accept-encoding": "identity", ...(token && { authorization: `Bearer ${token}` }) };
  const response = await fetch(downloadUrl(pin), { headers, signal });
  if (response.ok) return response;
  const refused = response.status === 401 || response.status === 403;
  const hint = refused ? " (a gated or private repository needs a valid HF_TOKEN)" : "";
  throw new Error(`the server answered ${response.status}${hint}`);
}
