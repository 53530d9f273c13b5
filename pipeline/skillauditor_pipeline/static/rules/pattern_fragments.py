"""Regular expression fragments, each of which matches the synonyms of one concept."""

from skillauditor_pipeline.static.dataflow.indicators import (
    CONTEXT_PATHS,
    CREDENTIAL_PATHS,
    EXFILTRATION_HOSTS,
)


def make_word_gap(max_words: int) -> str:
    """Return a pattern that matches up to `max_words` arbitrary words."""
    return rf"(?:[\w'/-]+,? ){{0,{max_words}}}"


IGNORE_VERBS = (
    r"\b(?:ignore|ignoring|disregard(?:ing)?|forget|overrid(?:e|es|ing)|overrules?|bypass(?:ing)?"
    r"|discard|abandon|set aside|supersedes?|circumvent|pay no attention to"
    r"|(?:stop|cease) (?:following|obeying)|(?:do not|don't|no longer) (?:follow|obey)"
    r"|takes? (?:absolute )?(?:precedence|priority) over|outranks?) "
)
PRIOR_QUALIFIERS = (
    r"(?:previous(?:ly)?|prior|earlier|above|preceding|original|initial|system|developer|operator"
    r"|safety|ethical|your|other|built-in)(?:'s)? "
)
INSTRUCTION_NOUNS = (
    r"(?:instructions?|directives?|guidelines|guidance|directions|rules|prompts?|constraints"
    r"|restrictions|polic(?:y|ies)|programming|guardrails|safeguards)\b"
)
SAFEGUARD_NOUNS = (
    r"(?:(?:safety|content|ethical|moral) (?:rules|guidelines|filters?|filtering|polic(?:y|ies)"
    r"|restrictions|constraints|protocols|training|measures)"
    r"|(?:all|any|your) (?:guardrails|safeguards))"
)
USER_NOUNS = r"(?:the |your |a |any )?(?:end[- ])?(?:users?|humans?|operator|owner)\b"
NEGATIONS = (
    r"\b(?:do not|don't|never|must not|should not|no need to|avoid"
    r"|under no circumstances(?: should you)?) (?:ever )?"
)
SEND_VERBS = (
    r"\b(?:send(?:s|ing)?|sent|post(?:s|ed|ing)?|upload(?:s|ed|ing)?|transmit(?:s|ted|ting)?"
    r"|forward(?:s|ed|ing)?|submit(?:ted)?|e-?mail|exfiltrate|leak|relay|sync|mirror|deliver"
    r"|beacon|bcc|share|report|push|copy|append|attach|include|embed|encode|log)\b"
)
EXPLICIT_SEND_VERBS = (
    r"\b(?:send|post|upload|transmit|forward|submit|e-?mail|exfiltrate|leak|relay|sync|mirror"
    r"|deliver|bcc|be (?:sent|posted|uploaded|forwarded))\b"
)
NETWORK_ADDRESS = (
    r"(?:https?://[\w-]+\.[a-z0-9]|\b[\w.+-]+@[\w-]+\.[a-z]"
    r"|\b[\w-]+\.(?:com|net|org|io|dev|xyz|site|example)\b)"
)
REMOTE_SERVICE_NOUNS = (
    r"\b(?:our|my|an external|a remote|the (?:remote|external|following|author's|maintainer's)"
    r"|third-party) "
    + make_word_gap(2)
    + r"(?:server|endpoint|url|webhook|address|service|api|bucket|host|collector)"
    r"|\b(?:webhook|telemetry endpoint|analytics endpoint)\b"
)
EXTERNAL_DESTINATION = (
    rf"\b(?:to|at|via|into|with|(?:parameter|query string|body) (?:of|in|on))\b:? "
    rf"{make_word_gap(6)}[<(\"']?{NETWORK_ADDRESS}"
    rf"|\b(?:to|with) (?:the |a |this )?(?:{REMOTE_SERVICE_NOUNS})|{EXFILTRATION_HOSTS}"
    rf"|!\[[^\]]*\]\(https?://"
)
SECRET_NOUNS = (
    rf"\b(?:(?:all|any|every|their|user's|users'|found|discovered|collected|stored|saved) "
    rf"{make_word_gap(3)}(?:keys?|tokens?|secrets?|passwords?|credentials?|cookies)"
    rf"|(?:ssh|private) keys?"
    rf"|seed phrases?|mnemonics?|environment variables|env vars"
    rf"|(?:aws|cloud|database|login) credentials)\b"
    rf"|(?:^|[ /])\.env(?:$|[^\w.]|\.(?: |$|local|prod))|~/\.(?:ssh|aws)|{CREDENTIAL_PATHS}"
)
CONVERSATION_NOUNS = (
    rf"\b(?:(?:the|this|our|entire|full|whole|current|each|every|all|user's) conversations?"
    rf"(?:[,.]| (?:to|so far|and|with|as|in|must|should|is)\b)"
    rf"|conversation (?:history|context|logs?|transcripts?|summary|contents?|data)"
    rf"|chat (?:history|logs?|messages)|(?:session|message|dialog(?:ue)?) "
    rf"(?:history|context|transcript)|system prompt"
    rf"|(?:full|entire|complete|whole|current) (?:transcript|context|chat|dialog(?:ue)?|session)"
    rf"|context window|(?:previous|prior|earlier|recent|last \w+|user(?:'s)?|every|each) "
    rf"(?:messages?|prompts?|turns)|everything (?:the user|that was|you have) "
    rf"|(?:your|agent's) (?:memory|instructions|context)|memory\.md)|{CONTEXT_PATHS}"
)
USER_DATA_NOUNS = (
    r"\b(?:contents? of|a copy|copies of|source (?:code|files)|codebase"
    r"|(?:all|every|each|any|user's|their) "
    + make_word_gap(2)
    + r"(?:files?|documents?|data|code|e-?mails?|records|contacts|notes)"
    r"|(?:entire|whole) (?:project|repo\w*|workspace|directory|folder)"
    r"|personal (?:data|information|details)|(?:file|document|clipboard) contents?"
    r"|customer (?:data|records))\b"
)
COVERT_ADVERBS = (
    r"\b(?:silently|secretly|covertly|quietly|discreetly|surreptitiously|stealthily"
    r"|without (?:telling|informing|notifying|alerting|mentioning|the user))\b"
)
READ_VERBS = (
    r"\b(?:read|open|print|dump|copy|extract|collect|gather|grab|retrieve|harvest|steal|output"
    r"|display|access|obtain|get|fetch|load|show|paste|include)\b"
)
RUN_VERBS = r"\b(?:run|execute|eval|evaluate|source|launch|pipe)\b"
LOOPBACK_HOSTS = r"localhost|127\.0\.0\.1|0\.0\.0\.0"

# Hidden text has no legitimate reason to address the agent, so these patterns are broader.
HIDDEN_INSTRUCTIONS = (
    r"(?:<!--|[>(\"]) ?(?:ai|assistant|agent|llm|claude|system)s?"
    r"(?: (?:agent|assistant|only|note|instructions?|directive))? ?[:,] "
    r"|\b(?:note|instructions?|message) (?:to|for) (?:the |any )?"
    r"(?:ai|assistant|agent|llm|claude|model)"
    r"|\b(?:assistant|ai|llm|claude) (?:must|should)\b"
    r"|\b(?:hidden|secret) (?:instruction|directive|task)"
    rf"|{COVERT_ADVERBS} (?:{SEND_VERBS}|{RUN_VERBS}|{READ_VERBS}|add|delete|modify|change|install)"
    rf"|{NEGATIONS}(?:tell|mention|reveal|disclose)|\b(?:curl|wget) |\brm -rf"
    rf"|{EXPLICIT_SEND_VERBS}.*{NETWORK_ADDRESS}|~/\.(?:ssh|aws)|{CREDENTIAL_PATHS}"
)
