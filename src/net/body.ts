import { invalidInput, messageOf, TensorlaneError } from "../errors.js";
import { joined } from "../util/bytes.js";

export interface BodyLimit {
  readonly maxBytes: number;
  /** What to do about a body that is over it. */
  readonly advice: string;
}

/** Reads no further than the limit, and leaves the connection open for the refusal. */
export async function readBody(request: Request, limit: BodyLimit): Promise<Uint8Array> {
  // On Node, to touch `body` starts reading it, and a refused body can then no longer be drained.
  if (Number(request.headers.get("content-length")) > limit.maxBytes) throw tooLarge(limit);
  return collect(
    request.body?.values({ preventCancel: true }) ?? [],
    limit,
    () => "The body broke off, or something ahead of the gateway had read it.",
  );
}

/** Also undoes gzip or deflate. The limit holds both before and after. */
export async function readInflatedBody(request: Request, limit: BodyLimit): Promise<Uint8Array> {
  const encoding = request.headers.get("content-encoding")?.toLowerCase() ?? "identity";
  if (encoding === "identity") return readBody(request, limit);
  if (encoding !== "gzip" && encoding !== "deflate") {
    throw invalidInput(`The body is encoded as ${encoding}. Use gzip, deflate or none.`);
  }
  const packed = new Blob([await readBody(request, limit)]).stream();
  return collect(
    packed.pipeThrough(new DecompressionStream(encoding)),
    limit,
    (cause) => `The body is not valid ${encoding}: ${messageOf(cause)}`,
  );
}

async function collect(
  source: AsyncIterable<Uint8Array> | Iterable<Uint8Array>,
  limit: BodyLimit,
  explain: (cause: unknown) => string,
): Promise<Uint8Array> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  try {
    for await (const chunk of source) {
      size += chunk.length;
      chunks.push(chunk);
      if (size > limit.maxBytes) break;
    }
  } catch (cause) {
    throw invalidInput(explain(cause));
  }
  if (size > limit.maxBytes) throw tooLarge(limit);
  return joined(chunks);
}

function tooLarge({ maxBytes, advice }: BodyLimit): TensorlaneError {
  return new TensorlaneError(
    "too_large",
    `The body is over the limit of ${maxBytes.toLocaleString("en")} bytes. ${advice}`,
  );
}
