import type { JSX } from "preact";
import { href } from "../route.js";
import { Problem } from "../ui/states.js";
import { WaitList } from "../waits/wait-list.js";
import type { RunView } from "./use-run.js";

/** The forms of a run's open waits. It goes above whatever grows as the run goes on. */
export function RunWaits({ run: { waits, info } }: { readonly run: RunView }): JSX.Element | null {
  const { data, error } = waits;
  const { id = "", openWaits = 0 } = info.data ?? {};
  if (data === undefined)
    return error && openWaits > 0 ? <Problem title="Could not load the waits" error={error} /> : null;
  return (
    <WaitList
      query={{ ...waits, data, error: openWaits > 0 ? error : undefined }}
      footer={({ next }) =>
        next && (
          <a href={href("waits", { run: id })}>See all {openWaits.toLocaleString()} open waits of this run</a>
        )
      }
    />
  );
}
