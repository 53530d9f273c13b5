import { db } from "ponder:api";
import { state } from "ponder:schema";
import { Hono } from "hono";
import { eq } from "ponder";

const app = new Hono();

app.get("/v1/skills/:hash", async (c) => {
  const skill = c.req.param("hash") as `0x${string}`;
  const stamps = await db.select().from(state).where(eq(state.skill, skill));
  return c.json(stamps, stamps.length ? 200 : 404);
});

export default app;
