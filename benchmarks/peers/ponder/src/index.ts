import { ponder } from "ponder:registry";
import { history, state } from "ponder:schema";

ponder.on("Registry:Stamped", async ({ event, context: { db } }) => {
  const { seq, skillHash: skill, auditor, reportCid: report, ...rest } = event.args;
  const stamp = { ...rest, report };
  const place = { block: event.block.number, txHash: event.transaction.hash };
  await db.insert(history).values({ id: `${seq}`, skill, auditor, ...stamp, ...place });
  await db.insert(state).values({ skill, auditor, ...stamp }).onConflictDoUpdate(stamp);
});
