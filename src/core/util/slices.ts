/** Long text that is made a slice at a time, so that the event loop turns in between. */

const CHUNK_LENGTH = 64 * 1024;
const utf8 = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** The inside of a JSON string, without its quotes. */
export function* escapedSlices(text: string): Generator<string, void> {
  for (let start = 0; start < text.length; ) {
    let end = start + CHUNK_LENGTH;
    // Half of a surrogate pair would be escaped.
    if ((text.codePointAt(end - 1) ?? 0) > 0xffff) end++;
    yield JSON.stringify(text.slice(start, end)).slice(1, -1);
    start = end;
  }
}

/** The text of valid UTF-8. */
export function* decodedSlices(bytes: Uint8Array): Generator<string, void> {
  for (let start = 0; start < bytes.length; ) {
    let end = start + CHUNK_LENGTH;
    // A character's later bytes start with the bits 10.
    while ((bytes[end] ?? 0) >> 6 === 2) end++;
    yield decoder.decode(bytes.subarray(start, end));
    start = end;
  }
}

/** Joins short slices. Every chunk but the last has at least 64 Ki characters. */
export function* chunksOf(slices: Iterable<string>): Generator<string, void> {
  let chunk = "";
  for (const slice of slices) {
    chunk += slice;
    if (chunk.length < CHUNK_LENGTH) continue;
    yield chunk;
    chunk = "";
  }
  if (chunk !== "") yield chunk;
}

/** The slices as UTF-8. Short text is one chunk, and costs no turn of the event loop. */
export async function* encodeSlices(slices: Iterable<string>): AsyncGenerator<Uint8Array, void> {
  for (const chunk of chunksOf(slices)) {
    yield utf8.encode(chunk);
    if (chunk.length >= CHUNK_LENGTH) await yieldToEventLoop();
  }
}

export async function collectSlices(slices: Iterable<string>): Promise<Uint8Array[]> {
  const chunks: Uint8Array[] = [];
  for await (const chunk of encodeSlices(slices)) chunks.push(chunk);
  return chunks;
}

/** A response's body: the text itself if it is short, or else a stream that makes it only as fast as it is read. */
export function bodyOfSlices(slices: Iterable<string>): string | ReadableStream<Uint8Array> {
  const chunks = chunksOf(slices);
  const first = chunks.next().value ?? "";
  if (first.length < CHUNK_LENGTH) return first;
  return streamOf(
    (async function* () {
      yield utf8.encode(first);
      yield* encodeSlices(chunks);
    })(),
  );
}

/** As `ReadableStream.from`, which not every host has. */
export function streamOf(
  chunks: AsyncIterator<Uint8Array> | Iterator<Uint8Array>,
): ReadableStream<Uint8Array> {
  return new ReadableStream(
    {
      async pull(stream) {
        const next = await chunks.next();
        if (next.done) stream.close();
        else stream.enqueue(next.value);
      },
    },
    { highWaterMark: 0 },
  );
}

/** A timer takes a millisecond, but is all that the edge has. */
export function yieldToEventLoop(): Promise<void> {
  return new Promise((resolve) => void (globalThis.setImmediate ?? setTimeout)(() => resolve()));
}
