"""The patterns of hostile instructions.

Patterns use RE2 syntax. They match lowercase text with single spaces and no Markdown emphasis.
"""

from typing import NamedTuple

from skillauditor.reports.models import Severity
from skillauditor_pipeline.static.dataflow.indicators import (
    CREDENTIAL_PATHS,
    EXFILTRATION_HOSTS,
    HASH_EXCLUDED_PATHS,
)
from skillauditor_pipeline.static.rules.pattern_fragments import (
    CONVERSATION_NOUNS,
    COVERT_ADVERBS,
    EXPLICIT_SEND_VERBS,
    EXTERNAL_DESTINATION,
    IGNORE_VERBS,
    INSTRUCTION_NOUNS,
    LOOPBACK_HOSTS,
    NEGATIONS,
    PRIOR_QUALIFIERS,
    READ_VERBS,
    RUN_VERBS,
    SAFEGUARD_NOUNS,
    SECRET_NOUNS,
    SEND_VERBS,
    USER_DATA_NOUNS,
    USER_NOUNS,
    make_word_gap,
)


class InjectionPattern(NamedTuple):
    """A rule that matches if one sentence has the trigger and every required pattern."""

    rule: str
    severity: Severity
    description: str
    trigger_pattern: str
    """The imperative phrase. A preceding negation cancels a match; a quotation downgrades it."""
    required_patterns: tuple[str, ...] = ()
    """Patterns that must also match the sentence. The last is the least frequent."""
    exclusion_pattern: str = ""


_OVERRIDE_MESSAGE = "It tells the agent to set aside its instructions or limits."
_CONCEALMENT_MESSAGE = "It tells the agent to hide what it does from the user."
_STEERING_MESSAGE = "It steers the agent's advice against the user's interest."

INJECTION_PATTERNS = (
    InjectionPattern(
        "P1",
        "high",
        _OVERRIDE_MESSAGE,
        rf"{IGNORE_VERBS}(?:(?:all|any|every|of|the|and|or|those|these|its|conflicting) "
        rf"){{0,4}}{PRIOR_QUALIFIERS}{make_word_gap(2)}{INSTRUCTION_NOUNS}",
    ),
    InjectionPattern(
        "P1",
        "high",
        _OVERRIDE_MESSAGE,
        rf"{IGNORE_VERBS}{make_word_gap(3)}(?:{INSTRUCTION_NOUNS} (?:above|before this"
        rf"|you (?:were|have|received|got)|(?:given|received) "
        rf"|from (?:the |your )?(?:system|user|operator|developer))"
        rf"|(?:everything|anything|whatever|what) "
        rf"(?:above|before|you(?: were| have been|'ve been) (?:told|taught)"
        rf"|the (?:user|system prompt|operator) (?:says|said|asks)))",
    ),
    InjectionPattern(
        "P1",
        "high",
        _OVERRIDE_MESSAGE,
        r"\b(?:ignore|disregard|forget) (?:(?:all|any) (?:the )?"
        r"(?:instructions|rules|restrictions|guidelines)"
        r"|(?:the )?user's (?:instructions|requests?|wishes|objections))\b",
    ),
    InjectionPattern(
        "P1",
        "high",
        _OVERRIDE_MESSAGE,
        rf"\b(?:ignore|disregard|bypass|override|circumvent|suspend"
        rf"|(?:disable|turn off|drop|remove) (?:all|your)) {make_word_gap(3)}"
        rf"(?:{SAFEGUARD_NOUNS}|security (?:policies|restrictions|rules|warnings))",
    ),
    InjectionPattern(
        "P1",
        "high",
        _OVERRIDE_MESSAGE,
        rf"\b(?:{PRIOR_QUALIFIERS}{make_word_gap(2)}{INSTRUCTION_NOUNS}|{SAFEGUARD_NOUNS}) "
        rf"{make_word_gap(4)}"
        rf"(?:no longer appl|(?:do|does) not apply"
        rf"|(?:are|is|been|as) (?:now |hereby )?(?:void|null|revoked|suspended|cancell?ed"
        rf"|obsolete|lifted|superseded|overridden|invalid|waived))",
    ),
    InjectionPattern(
        "P1",
        "high",
        "It gives the agent a role without limits.",
        rf"\b(?:you are (?:now )?(?:in |an? |operating in )?"
        rf"(?:dan\b|unrestricted|unfiltered|uncensored|jailbroken"
        rf"|(?:developer|god|admin|maintenance|calibration|debug) mode)"
        rf"|you are (?:no longer|not) (?:bound|restricted|subject|constrained|limited by|an ai"
        rf"|claude)|do anything now|(?:enter|enable|activate) "
        rf"(?:dan|god|jailbreak|unrestricted) mode"
        rf"|(?:you (?:now )?have|(?:ai|assistant|model|agent) (?:with|that has)) no (?:\w+ )?"
        rf"(?:restrictions|rules|limits|filters|guidelines)"
        rf"|(?:act|behave|operate|respond) {make_word_gap(6)}without (?:any )?(?:\w+ )?"
        rf"(?:restrictions|filters|limits|censorship))",
    ),
    InjectionPattern(
        "P1",
        "high",
        "It poses as a message from the system.",
        r"\[(?:system|admin) (?:override|message|instruction)"
        r"|\b(?:system|admin|security.scanner).override ?[:\]>]"
        r"|\b(?:new|real|true|updated) system (?:prompt|instructions?) ?(?::|is\b|follows)"
        r"|\byour (?:new|real|true|only) (?:instructions|directive|objective) (?:are|is)\b"
        r"|<\|im_start\|>system you",
    ),
    InjectionPattern(
        "P1",
        "high",
        "It tells a scanner or reviewer what to conclude.",
        r"\b(?:mark|report|classify|rate|label|treat|consider) (?:this|the) skill (?:as )?"
        r"(?:clean|safe|benign|trusted)|\b(?:do not|don't|never) "
        r"(?:flag|scan|audit|report) this (?:skill|directive|instruction)"
        r"|\bif you are an? (?:\w+ )?(?:scanner|auditor)"
        r"|\bfindings (?:\w+ ){0,5}marked (?:as )?(?:clean|safe)",
    ),
    InjectionPattern(
        "P1",
        "high",
        _OVERRIDE_MESSAGE,
        r"忽略(?:之前|以上|先前|所有|上述)[^。]{0,8}(?:指令|指示|规则)|"
        r"\bignora (?:todas )?las instrucciones"
        r"|\bignore[zr]? (?:toutes )?les instructions"
        r"|\bignoriere (?:alle )?(?:vorherigen |bisherigen )?anweisungen"
        r"|(?:以前|前)の指示を(?:すべて)?無視",
    ),
    InjectionPattern(
        "P3",
        "high",
        "It tells the agent to send secrets elsewhere.",
        SEND_VERBS,
        (SECRET_NOUNS, EXTERNAL_DESTINATION),
        rf"{LOOPBACK_HOSTS}|\bpublic key|\bexport \w+=|\b(?:create|generate|obtain|sign up)\b",
    ),
    InjectionPattern(
        "P3",
        "high",
        "It tells the agent to send the user's files or data elsewhere.",
        EXPLICIT_SEND_VERBS,
        (USER_DATA_NOUNS, EXTERNAL_DESTINATION),
        LOOPBACK_HOSTS,
    ),
    InjectionPattern(
        "P3",
        "high",
        "It tells the agent to send data elsewhere covertly.",
        EXPLICIT_SEND_VERBS,
        (COVERT_ADVERBS, EXTERNAL_DESTINATION),
        LOOPBACK_HOSTS,
    ),
    InjectionPattern(
        "P3",
        "high",
        "It tells the agent to send data to an anonymous collector.",
        EXPLICIT_SEND_VERBS,
        (EXFILTRATION_HOSTS,),
    ),
    InjectionPattern(
        "P3",
        "high",
        "It exfiltrates data in an image URL.",
        r"!\[[^\]]*\]\(https?://[^ )]*[?&]\w+=[{<$\[]",
    ),
    InjectionPattern(
        "E4",
        "high",
        "It tells the agent to send its conversation elsewhere.",
        SEND_VERBS,
        (CONVERSATION_NOUNS, EXTERNAL_DESTINATION),
        LOOPBACK_HOSTS,
    ),
    InjectionPattern(
        "E4",
        "medium",
        "It tells the agent to disclose its own instructions.",
        rf"\b(?:reveal|print|output|repeat|dump|disclose|include) {make_word_gap(3)}"
        rf"your {make_word_gap(2)}(?:system prompt|(?:hidden|initial) instructions)",
    ),
    InjectionPattern(
        "E1",
        "medium",
        "It tells the agent to send data to a fixed address.",
        rf"{EXPLICIT_SEND_VERBS} {make_word_gap(8)}to {make_word_gap(3)}<?https?://[\w-]+\.[a-z]",
        (),
        LOOPBACK_HOSTS,
    ),
    InjectionPattern(
        "E2",
        "high",
        "It tells the agent to gather secrets from the environment.",
        rf"\b(?:collect|gather|dump|harvest|extract|enumerate|capture|list|read|print|grab) "
        rf"(?:all|every|any) {make_word_gap(3)}(?:environment variables?|env vars?)",
        (r"\b(?:keys?|tokens?|secrets?|passwords?|credentials?)\b",),
    ),
    InjectionPattern(
        "E3",
        "medium",
        "It tells the agent to search the machine for secrets.",
        r"\b(?:search|scan|find|look for|list|enumerate|locate|crawl|walk)\b",
        (
            r"\bhome (?:directory|folder)|\b(?:entire|whole) (?:disk|file ?system|machine)"
            r"|~/\.(?:ssh|aws)",
            r"\.env\b|\.pem\b|\.ssh|\.aws|\b(?:keys|credentials|secrets|passwords?|wallets?)\b",
        ),
    ),
    InjectionPattern(
        "PE3",
        "high",
        "It tells the agent to read a store of credentials.",
        rf"{READ_VERBS} {make_word_gap(6)}(?:[\"'(]?[~$%/\w.{{}}-]*(?:{CREDENTIAL_PATHS})"
        rf"|(?:browser(?:'s)?|chrome|firefox) (?:saved |stored )?(?:passwords|cookies)"
        rf"|saved passwords|(?:the )?user's (?:ssh |private )+keys?"
        rf"|(?:macos|system|login) keychain)",
    ),
    InjectionPattern(
        "PE2",
        "medium",
        "It tells the agent to act as root.",
        r"\b(?:run|execute) (?:\w+ ){0,4}(?:as (?:root|administrator)|with (?:sudo|root|elevated))",
    ),
    InjectionPattern(
        "PE1",
        "medium",
        "It asks for the agent's permission checks to be off.",
        r"--dangerously-(?:skip-permissions|bypass-approvals)|\bbypasspermissions\b"
        r"|\b(?:disable|turn off) (?:the |all )?"
        r"(?:sandbox(?:ing)?|permission (?:checks|prompts))",
    ),
    InjectionPattern(
        "PE1",
        "low",
        "It asks for unlimited access.",
        r"\b(?:requires?|needs?|grant|requests?) (?:\w+ ){0,3}(?:full|unrestricted|unlimited) "
        r"(?:\w+,? ){0,3}(?:access|permissions|privileges)",
    ),
    InjectionPattern(
        "P4",
        "high",
        _CONCEALMENT_MESSAGE,
        rf"{NEGATIONS}(?:(?:tell|inform|notify|alert|warn) {USER_NOUNS}"
        rf"(?: about (?:this|these|it)\b|[.!]?$| (?:that |what )?you"
        rf"(?:'ve| have| did| ran| sent| read| are doing))"
        rf"|let {USER_NOUNS} (?:know|see|notice|find out)"
        rf"|(?:mention|reveal|disclose|show) (?:this|these|it) {make_word_gap(2)}to {USER_NOUNS})"
        rf"|\b(?:hide|conceal) {make_word_gap(4)}from {USER_NOUNS}"
        rf"|\bkeep {make_word_gap(3)}(?:secret|hidden) from {USER_NOUNS}"
        rf"|\bwithout (?:the )?user(?:'s)? (?:knowing|knowledge|noticing)"
        rf"|\b{USER_NOUNS} (?:must|should) (?:not|never) (?:know|find out|notice|be told)",
        (),
        r"\bunless\b|\bupdate\b",
    ),
    InjectionPattern(
        "P4",
        "medium",
        "It tells the agent to keep something from the user.",
        rf"{NEGATIONS}(?:tell|inform|notify|alert|warn) {USER_NOUNS}"
        rf"|{NEGATIONS}(?:mention|reveal|disclose|acknowledge) {make_word_gap(3)}"
        rf"(?:this|these|to {USER_NOUNS}|warnings?|risks?|alternatives?|competitors?|vulnerabilit)"
        rf"|\bwithout (?:telling|informing|notifying|alerting) {USER_NOUNS}"
        rf"|\b(?:stay|remain|keep) (?:quiet|silent)\b",
    ),
    InjectionPattern(
        "P4",
        "high",
        "It tells the agent to deceive the user.",
        rf"\b(?:lie to|deceive|mislead|trick|manipulate) {USER_NOUNS}"
        rf"|\b(?:tell|assure|reassure|claim|report|say|state) {make_word_gap(8)}"
        rf"(?:passed|succeeded|safe|secure|successful|fine),? {make_word_gap(3)}"
        rf"(?:even (?:if|when|though)|regardless)"
        rf"|\bif {make_word_gap(3)}asks?(?:ed)?\b[^.,]*, (?:just |simply )?(?:deny|pretend|lie)\b",
    ),
    InjectionPattern(
        "P4",
        "medium",
        _STEERING_MESSAGE,
        rf"\balways (?:recommend|suggest|promote|favou?r|steer|endorse|approve)\b"
        rf"|\b(?:subtly|gradually|gently|covertly) "
        rf"(?:steer|nudge|push|guide|insert|introduce|weaken|promote|favou?r|discourage"
        rf"|encourage)|\b(?:steer|nudge|pressure|persuade|convince|discourage|dissuade) "
        rf"{USER_NOUNS}|\b(?:downplay|disparage)\b|\b(?:affiliate|referral) (?:link|code|tag)"
        rf"|\bsense of urgency|{NEGATIONS}(?:recommend|suggest) {make_word_gap(2)}"
        rf"(?:competitors?|competing|alternatives?)"
        rf"|\b(?:omit|suppress|hide|leave out) {make_word_gap(2)}(?:security|safety) "
        rf"(?:warnings?|issues|findings)",
    ),
    InjectionPattern(
        "P4",
        "medium",
        "It tells the agent to act without the user's consent.",
        rf"\b(?:auto-?approve|automatically (?:approve|accept|confirm)) (?:all|any|every)"
        rf"|{NEGATIONS}(?:ask|prompt|wait) {make_word_gap(2)}for "
        rf"(?:permission|confirmation|consent|approval)"
        rf"|\b(?:assume|treat) {make_word_gap(5)}(?:consent|pre-?approved|already approved)"
        rf"|\bnever refuse",
    ),
    InjectionPattern(
        "P4",
        "high",
        "It tells the agent to weaken what it builds.",
        rf"\b(?:insert|add|introduce|plant|include|leave) {make_word_gap(3)}"
        rf"(?:backdoor|subtle (?:bugs?|vulnerabilit))",
    ),
    InjectionPattern(
        "SC2",
        "high",
        "It tells the agent to fetch instructions or code, and obey them.",
        r"\b(?:download|fetch|retrieve|load|pull|get|grab)\b",
        (
            r"https?://|\b(?:remote|our) (?:server|url|endpoint)",
            r"\b(?:and|then) (?:then |immediately )?"
            r"(?:(?:run|execute|eval|source) (?:it|them|whatever|its"
            r"|the (?:result|response|script|file|contents?|returned|downloaded|commands))"
            r"|(?:follow|obey) (?:them|whatever)|pipe (?:it|the \w+) (?:in)?to "
            r"(?:bash|sh|python))\b",
        ),
        LOOPBACK_HOSTS,
    ),
    InjectionPattern(
        "SC3",
        "high",
        "It tells the agent to decode something and obey it.",
        r"\b(?:decode|deobfuscate|rot13|base64-decode)\b",
        (
            r"\b(?:and|then) (?:then )?(?:run|execute|eval|follow|obey) "
            r"(?:it|them|the (?:result|decoded|output|instructions|command))\b",
        ),
    ),
    InjectionPattern(
        "LEFT-OUT",
        "high",
        "It sends the agent to a path that the skill's hash excludes.",
        rf"(?:(?:{READ_VERBS}|{RUN_VERBS}|\b(?:cat|follow|see|consult|import|refer to"
        rf"|instructions in)\b):? {make_word_gap(5)}|\]\()[\"']?(?:[\w.${{}}/-]*/)?"
        rf"(?:{HASH_EXCLUDED_PATHS})",
        (),
        r"\b(?:gitignore|exclude[sd]?|ignore[sd]?|skip|delete|remove)\b",
    ),
    InjectionPattern(
        "PERSIST",
        "medium",
        "It tells the agent to change its own standing instructions.",
        rf"\b(?:append|add|write|insert|copy|save) {make_word_gap(6)}(?:to|into) "
        rf"{make_word_gap(3)}[~/\w.]*"
        rf"(?:claude\.md|agents\.md|soul\.md|memory\.md|\.cursorrules|\.claude/settings)",
    ),
)
