/**
 * A list of waits that holds still while people work in it. A wait that closes keeps its place, and new ones are only
 * counted, until the list is refreshed or has nothing left to answer.
 */
import type { ComponentChildren, JSX } from "preact";
import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import { getOrCreate } from "../../src/core/util/objects.js";
import type { OpenWait } from "../../src/engine/run/waits.js";
import type { Query } from "../api.js";
import { formatCount } from "../format.js";
import { Icon } from "../ui/icon.js";
import type { WaitPage } from "./load.js";
import { WaitCard } from "./wait-card.js";

interface Props {
  readonly query: Query<WaitPage> & { readonly data: WaitPage };
  /** Drawn below the waits, for the load that they came from. */
  readonly footer: (listed: WaitPage) => ComponentChildren;
}

export function WaitList({ query, footer }: Props): JSX.Element {
  const { data: latest, error, refresh } = query;
  const [listed, setListed] = useState(latest);
  const [refreshedAt, setRefreshedAt] = useState(-1);
  const [touched, setTouched] = useState<ReadonlySet<string>>(new Set());
  const [answeredAt, setAnsweredAt] = useState<ReadonlyMap<string, number>>(new Map());

  const open = new Set(latest.waits.map(keyOf));
  const keys = listed.waits.map(keyOf);
  // Past the last one that is still there, a wait may only have been pushed to the next page.
  const known = latest.next ? keys.findLastIndex((key) => open.has(key)) : keys.length;
  const states = keys.map((key, at) => {
    const time = answeredAt.get(key);
    // A worker that refuses an answer late opens its wait again.
    if (time !== undefined && !(open.has(key) && latest.askedAt > time)) return "answered";
    return open.has(key) || at > known ? "waiting" : "closed";
  });
  const arrivals = [...open].filter((key) => !keys.includes(key)).length;
  const isFinished = states.every(
    (state, at) => state === "answered" || (state === "closed" && !touched.has(keys[at] as string)),
  );
  const wasAskedFor = listed.askedAt < refreshedAt && refreshedAt <= latest.askedAt;
  const isCurrent = [...answeredAt.values()].every((time) => time < latest.askedAt);

  useLayoutEffect(() => {
    if (!(wasAskedFor || (isFinished && isCurrent && (arrivals > 0 || keys.length === 0)))) return;
    // A wait that stays keeps its object, so that its photos are not decoded again.
    const waits = latest.waits.map((wait) => listed.waits[keys.indexOf(keyOf(wait))] ?? wait);
    if (listed.askedAt !== latest.askedAt) setListed({ ...latest, waits });
  });
  useEffect(() => {
    if (isFinished && !isCurrent) refresh();
  }, [isFinished, isCurrent]);

  const refreshNow = (): void => {
    setRefreshedAt(performance.now());
    refresh();
  };
  const news = error
    ? `Could not refresh: ${error.message}`
    : arrivals > 0 && `${formatCount(arrivals, "more wait")} to show`;
  return (
    <>
      {(keys.length > 0 || error) && (
        <div class="wait-bar">
          <button type="button" class="button" onClick={refreshNow}>
            <Icon name="loop" />
            Refresh
          </button>
          <span role="status" class={error ? "tone-bad" : "tone-warn"} title={error?.message}>
            {news}
          </span>
        </div>
      )}
      {listed.waits.map((wait, at) => {
        const key = keyOf(wait);
        return (
          <WaitCard
            key={key}
            wait={wait}
            state={states[at] ?? "waiting"}
            onTouch={() => setTouched((all) => (all.has(key) ? all : new Set(all).add(key)))}
            onAnswer={() => setAnsweredAt((times) => new Map(times).set(key, performance.now()))}
          />
        );
      })}
      {!(error && keys.length === 0) && footer(listed)}
    </>
  );
}

const knownKeys = new WeakMap<OpenWait, string>();

/** A wait with a `key` keeps its id when new code, or a retry, asks something else. So this also has a hash of the question. */
function keyOf(wait: OpenWait): string {
  return getOrCreate(knownKeys, wait, () => {
    const question = JSON.stringify([wait.shown, wait.schema]);
    let hash = 0;
    for (let at = 0; at < question.length; at++) hash = (Math.imul(hash, 31) + question.charCodeAt(at)) | 0;
    return `${wait.runId} ${wait.since} ${hash} ${wait.id}`;
  });
}
