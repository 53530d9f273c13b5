"""Events as the hosts send them to a hook."""

PASS_DECISION = ("pass", "")


def make_slash_command_event(name, source="projectSettings"):
    fields = {"expansion_type": "slash_command", "command_name": name, "command_source": source}
    return {"hook_event_name": "UserPromptExpansion", **fields}


def make_prompt_event(text):
    return {"hook_event_name": "UserPromptSubmit", "prompt": text}


def make_shell_event(command):
    fields = {"tool_name": "Bash", "tool_input": {"command": command}}
    return {"hook_event_name": "PreToolUse", **fields}


def make_tool_event(name, event="PreToolUse", **arguments):
    return {"hook_event_name": event, "tool_name": name, "tool_input": arguments}
