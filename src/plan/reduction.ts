/** A vertex of a graph that is listed so that each comes after its predecessors. */
export interface Vertex {
  /** Rises along every path that could make an edge needless. */
  readonly depth: number;
  readonly after: readonly number[];
}

const BITS = 32;

/**
 * The transitive reduction: each vertex's predecessors, without those that another of them leads back to.
 * Only an edge that skips a depth can go. The sources of such edges are followed 32 at a time, as bits, and only as
 * far as those edges reach, so no set of ancestors is kept.
 */
export function directPredecessors(vertices: readonly Vertex[]): number[][] {
  /** For each vertex, the last one that it reaches by an edge that skips a depth. */
  const lastSkip = new Int32Array(vertices.length);
  for (const [index, { depth, after }] of vertices.entries()) {
    for (const from of after) if (depth - (vertices[from] as Vertex).depth > 1) lastSkip[from] = index;
  }
  const sources = [...lastSkip.keys()].filter((index) => lastSkip[index] !== 0);

  const direct = vertices.map(({ after }) => [...after]);
  const own = new Int32Array(vertices.length);
  const ancestors = new Int32Array(vertices.length);
  for (let at = 0; at < sources.length; at += BITS) {
    const followed = sources.slice(at, at + BITS);
    const first = followed[0] as number;
    const last = Math.max(...followed.map((source) => lastSkip[source] as number));
    for (const [bit, source] of followed.entries()) own[source] = 1 << bit;
    for (let index = first; index <= last; index++) {
      const after = direct[index] as number[];
      let parents = 0;
      let indirect = 0;
      for (const from of after) {
        parents |= own[from] as number;
        indirect |= ancestors[from] as number;
      }
      ancestors[index] = parents | indirect;
      if (parents & indirect) direct[index] = after.filter((from) => !((own[from] as number) & indirect));
    }
    own.fill(0, first, last + 1);
    ancestors.fill(0, first, last + 1);
  }
  return direct;
}
