/** The list of pipelines, and the page of one. */
import type { JSX } from "preact";
import type { NodeDescription, PlanDescription } from "../../src/plan/description.js";
import { type PipelineInfo, SETTLED, useApi, useQuery } from "../api.js";
import { PlanGraph } from "../graph.js";
import { allNodes, captionOf, childPlan, type NumberedStage, numberStages } from "../graph-layout.js";
import { href } from "../route.js";
import { Icon } from "../ui/icon.js";
import { Json } from "../ui/json.js";
import { Card, Page, Table } from "../ui/page.js";
import { Empty, Loaded, Status } from "../ui/states.js";

export function PipelinesPage(): JSX.Element {
  const pipelines = useQuery("pipelines", useApi().pipelines);
  return (
    <Page
      title="Pipelines"
      lead="Each stage is one job. Values stay in the worker within a stage, and are stored between stages."
    >
      <Loaded query={pipelines} what="the pipelines">
        {(list) =>
          list.length === 0 ? (
            <NoPipelines />
          ) : (
            list.map((pipeline) => <PipelineCard key={pipeline.name} pipeline={pipeline} />)
          )
        }
      </Loaded>
    </Page>
  );
}

function PipelineCard({ pipeline }: { readonly pipeline: PipelineInfo }): JSX.Element {
  const api = useApi();
  const { name, fingerprint, served } = pipeline;
  const plan = useQuery(
    fingerprint,
    (signal) => api.plan("pipelines", name, signal),
    () => SETTLED,
  );
  return (
    <section class="card" aria-label={name}>
      <div class="card-head">
        <h2>
          <a href={href(`pipelines/${name}`)}>{name}</a>
        </h2>
        <Status state={served ? "served" : "stranded"} />
        <div class="actions">
          <PipelineLinks name={name} />
        </div>
      </div>
      <Loaded query={plan} what="the graph">
        {(loaded) => <PlanGraph plan={loaded} />}
      </Loaded>
    </section>
  );
}

function PipelineLinks({ name }: { readonly name: string }): JSX.Element {
  return (
    <>
      <a class="button" href={href("runs", { pipeline: name })} aria-label={`Runs of ${name}`}>
        <Icon name="runs" />
        Runs
      </a>
      <a class="button" href={href(`try/${name}`)} aria-label={`Try ${name}`}>
        <Icon name="try" />
        Try
      </a>
    </>
  );
}

export function NoPipelines(): JSX.Element {
  return (
    <div class="card">
      <Empty title="No worker has published a pipeline">
        Start one on the same Redis and prefix, as in <code>tensorlane worker faces</code>.
      </Empty>
    </div>
  );
}

export function PipelinePage({ name }: { readonly name: string }): JSX.Element {
  const api = useApi();
  const query = useQuery(name, async (signal) => {
    const [plan, all] = await Promise.all([api.plan("pipelines", name, signal), api.pipelines(signal)]);
    return { plan, info: all.find((pipeline) => pipeline.name === name) };
  });
  const known = query.data?.info;
  const badge = known && <Status state={known.served ? "served" : "stranded"} />;
  return (
    <Page parent="Pipelines" title={name} badge={badge} actions={known && <PipelineLinks name={name} />}>
      <Loaded query={query} what="the pipeline">
        {({ plan, info }) => (
          <>
            <Card
              title="Graph"
              actions={
                <span class="muted">
                  {plan.version && `Version ${plan.version} · `}Plan <code>{plan.fingerprint}</code>
                </span>
              }
            >
              <PlanGraph plan={plan} />
            </Card>
            <Steps plan={plan} />
            <div class="columns">
              {Object.entries({ "Input schema": info?.input, "Output schema": info?.output }).map(
                ([title, schema]) =>
                  schema && (
                    <Card key={title} title={title}>
                      <Json value={schema} label={title} />
                    </Card>
                  ),
              )}
            </div>
          </>
        )}
      </Loaded>
    </Page>
  );
}

function Steps({ plan: { nodes, stages } }: { readonly plan: PlanDescription }): JSX.Element {
  return (
    <Card title="Steps">
      <Table label="Steps" columns={["Step", "Kind", "Model", "Stage", "Lane", "Waits for"]}>
        {placeNodes(numberStages(nodes, stages)).map(([node, { number, stage }]) => (
          <tr key={node.path}>
            <td class="strong">{node.path}</td>
            <td>
              {node.model ? node.kind : captionOf(node)}
              {node.checkpoint && ", checkpoint"}
            </td>
            <td>{node.model && captionOf(node)}</td>
            <td>{number}</td>
            <td>{stage.lane}</td>
            <td class="muted">{node.after.join(", ")}</td>
          </tr>
        ))}
      </Table>
    </Card>
  );
}

/** Each node with the innermost stage that holds it. */
function placeNodes(stages: readonly NumberedStage[]): (readonly [NodeDescription, NumberedStage])[] {
  return stages.flatMap((numbered) => {
    const { nodes, stage } = numbered;
    const own = (stage.blocks ? nodes : allNodes(nodes)).map((node) => [node, numbered] as const);
    return [...own, ...(stage.blocks ?? []).flatMap((_, at) => placeNodes(childPlan(numbered, at) ?? []))];
  });
}
