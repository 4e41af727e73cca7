/** The milliseconds that a Retry-After header asks for. It has seconds, or a date. */
export function retryAfterOf(headers: Headers, now: number): number | undefined {
  return parseRetryAfter(headers.get("retry-after") ?? "", now);
}

export function parseRetryAfter(header: string, now: number): number | undefined {
  const wait = /^\d+(\.\d+)?$/.test(header) ? Number(header) * 1000 : Date.parse(header) - now;
  return wait > 0 ? wait : undefined;
}
