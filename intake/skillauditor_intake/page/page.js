// Text from a skill is always set as textContent, never as markup.
const $ = (id) => document.getElementById(id);
const form = document.querySelector("form");
let latestPollId = 0;

// Control and direction characters could make evidence read as something else.
const escapeInvisible = (text) =>
  text.replace(/[^\P{C}\n\t]/gu, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);

function createTextElement(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: escapeInvisible(text) });
}

async function fetchJson(path, options) {
  const response = await fetch(path, options);
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

// The identity is of the exact bytes, so a byte-order character and line ends must survive.
async function readSkillFields(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  if (/\.(zip|skill)$/i.test(file.name)) {
    return { skillArchive: btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join("")) };
  }
  try {
    return { skillContent: new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes) };
  } catch {
    throw new Error("this file is not UTF-8; send it in a zip");
  }
}

function renderAudit(audit, logs) {
  const { result, findings = [] } = audit;
  $("audit").hidden = false;
  $("name").textContent = escapeInvisible(audit.skillName);
  $("hash").textContent = audit.skillHash;
  $("status").textContent = result ? `${result.verdict} ${result.score}` : audit.status;
  $("status").className = result?.verdict ?? audit.status;
  $("advice").textContent = audit.recommendation ?? audit.error ?? "";
  $("stages").replaceChildren(...logs.map((line) => createTextElement("li", `${line.stage}: ${line.message}`)));
  $("findings").replaceChildren(
    ...findings.map(({ severity, description, file, line, evidence }) => {
      const position = file ? ` (${file}${line ? `:${line}` : ""})` : "";
      const item = createTextElement("li", `${severity}: ${description}${position}`);
      if (evidence) item.append(createTextElement("pre", evidence));
      return item;
    }),
  );
}

async function pollAudit() {
  const pollId = ++latestPollId;
  const id = location.hash.slice(1);
  $("audit").hidden = true;
  while (/^[0-9a-f]{32}$/.test(id)) {
    const audit = await fetchJson(`v1/audits/${id}`);
    const { logs } = await fetchJson(`v1/audits/${id}/logs`);
    if (pollId !== latestPollId) return;
    renderAudit(audit, logs);
    if (["completed", "failed"].includes(audit.status)) return;
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

async function submitSkill() {
  const body = await readSkillFields($("skill").files[0]);
  const headers = { "Content-Type": "application/json" };
  if ($("key").value) headers.Authorization = `Bearer ${$("key").value.trim()}`;
  else if ($("proof").value) body.proof = JSON.parse($("proof").value);
  const { auditId } = await fetchJson("v1/submit", { method: "POST", headers, body: JSON.stringify(body) });
  location.hash = auditId;
}

function runAndShowError(task) {
  $("problem").textContent = "";
  return task().catch((error) => ($("problem").textContent = escapeInvisible(error.message)));
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const button = form.querySelector("button");
  button.disabled = true;
  await runAndShowError(submitSkill);
  button.disabled = false;
});
addEventListener("hashchange", () => runAndShowError(pollAudit));
runAndShowError(pollAudit);
