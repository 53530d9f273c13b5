import { bigint, hex, integer, onchainTable, primaryKey, text } from "ponder";

const stamp = () => ({
  skill: hex().notNull(),
  auditor: hex().notNull(),
  verdict: integer().notNull(),
  score: integer().notNull(),
  revision: integer().notNull(),
  time: integer().notNull(),
  report: hex().notNull(),
});

export const history = onchainTable("history", {
  id: text().primaryKey(),
  ...stamp(),
  block: bigint().notNull(),
  txHash: hex().notNull(),
});

export const state = onchainTable("state", stamp(), (table) => ({
  key: primaryKey({ columns: [table.skill, table.auditor] }),
}));
