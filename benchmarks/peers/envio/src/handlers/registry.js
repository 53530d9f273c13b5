import { indexer } from "envio";

indexer.onEvent({ contract: "Registry", event: "Stamped" }, async ({ event, context }) => {
  const { seq, skillHash: skill, auditor, verdict, score, revision, time, reportCid } = event.params;
  const stamp = {
    skill,
    auditor,
    verdict: Number(verdict),
    score: Number(score),
    revision: Number(revision),
    time,
    report: reportCid,
  };
  const place = { block: event.block.number, txHash: event.transaction.hash };
  context.History.set({ id: `${seq}`, ...stamp, ...place });
  context.State.set({ id: `${skill}-${auditor}`, ...stamp });
});
