/** The plan's graph, coloured by how far each node of a run has got. */
import type { JSX } from "preact";
import { useMemo } from "preact/hooks";
import { PlanGraph } from "../graph.js";
import { useClock } from "../ui/clock.js";
import { Loaded } from "../ui/states.js";
import { nodeStates } from "./node-states.js";
import type { RunView } from "./use-run.js";

export function RunGraph({ run }: { readonly run: RunView }): JSX.Element {
  const { plan, executions, log, info, profile, waits } = run;
  const now = useClock(log.ending === undefined, 1000);
  const states = useMemo(
    () => plan.data && nodeStates(plan.data, run, now),
    [plan.data, executions, info.data, profile.data, waits.data, now],
  );
  return (
    <Loaded query={plan} what="the graph">
      {(loaded) => <PlanGraph plan={loaded} states={states} />}
    </Loaded>
  );
}
