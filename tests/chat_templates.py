"""Chat templates in the styles of published ones. ``«`` and ``»`` enclose what a model writes."""

from typing import NamedTuple

from .tokenizer_files import write_bpe


class Style(NamedTuple):
    template: str
    special: list[str]  # the token that closes an answer is the last
    ordinary: tuple[str, ...] = ()


CHATML = """
{%- if tools %}{{ '<|im_start|>system\\nTools: ' + tools | tojson + '<|im_end|>\\n' }}{% endif %}
{%- for turn in messages %}
    {{- '<|im_start|>' + turn.role + '\\n' }}
    {%- if turn.role == 'assistant' -%}
        «{{- turn.content }}
        {%- if turn.tool_calls is defined %}
            {{- '<call>' ~ turn.tool_calls | tojson ~ '</call>' }}
        {%- endif %}{{ '<|im_end|>' }}»
    {%- else %}{{ turn.content + '<|im_end|>' }}{% endif %}
    {{- '\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"""

LLAMA_2 = """
{%- set has_rules = messages[0].role == 'system' %}
{%- for turn in messages[has_rules | int:] %}
    {%- if (turn.role == 'user') == (loop.index is even) %}
        {{- raise_exception('turns must alternate') }}
    {%- elif turn.role == 'user' %}
        {{- bos_token + '[INST] ' }}
        {%- if has_rules and loop.first %}
            {{- '<<SYS>>\\n' + messages[0].content + '\\n<</SYS>>\\n\\n' }}
        {%- endif %}
        {{- turn.content | trim + ' [/INST]' }}
    {%- else %}«{{ ' ' + turn.content | trim + ' ' + eos_token }}»{% endif %}
{%- endfor %}"""

LLAMA_3 = """
{%- macro header(role) %}
    {{- '<|start_header_id|>' + role + '<|end_header_id|>\\n\\n' }}
{%- endmacro %}
{{- bos_token + header('system') + 'Year: ' + strftime_now('%Y') + '<|eot_id|>' }}
{%- for turn in messages %}
    {{- header(turn.role) }}
    {%- if turn.role == 'assistant' %}«{{ turn.content | trim + '<|eot_id|>' }}»
    {%- else %}{{ turn.content | trim + '<|eot_id|>' }}{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ header('assistant') }}{% endif %}"""

GEMMA = """
{{- bos_token }}
{%- set rules = messages | selectattr('role', 'eq', 'system') | map(attribute='content') | join %}
{%- for turn in messages if turn.role != 'system' %}
    {%- if turn.role == 'assistant' %}
        {{- '<start_of_turn>model\\n' }}«{{ turn.content | trim + '<end_of_turn>' }}»
    {%- else %}
        {{- '<start_of_turn>user\\n' + (rules + '\\n\\n' if rules and loop.first else '') }}
        {{- turn.content | trim + '<end_of_turn>' }}
    {%- endif %}
    {{- '\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<start_of_turn>model\\n' }}{% endif %}"""

# Only the last answer keeps its reasoning, and it has a place for that even if there is none.
QWEN_3 = """
{%- for turn in messages %}
    {{- '<|im_start|>' + turn.role + '\\n' }}
    {%- if turn.role == 'assistant' %}
        {%- set thought, _, said = turn.content.rpartition('</think>') %}
        {%- set thought = turn.reasoning_content or thought.replace('<think>', '') -%}
        «{% if loop.last %}{{ '<think>\\n' + thought | trim + '\\n</think>\\n\\n' }}{% endif %}
        {{- said.lstrip() + '<|im_end|>' }}»
    {%- else %}{{ turn.content + '<|im_end|>' }}{% endif %}
    {{- '\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\\n' }}
    {%- if enable_thinking is false %}{{ '<think>\\n\\n</think>\\n\\n' }}{% endif %}
{%- endif %}"""

# No answer keeps its reasoning, and yet the prompt opens one.
DEEPSEEK_R1 = """
{{- bos_token }}
{%- for turn in messages %}
    {%- if turn.role == 'assistant' %}
        {{- '<|Assistant|>' }}«{{ turn.content.rpartition('</think>')[2] + '<|end▁of▁turn|>' }}»
    {%- else %}{{ ('<|User|>' if turn.role == 'user' else '') + turn.content }}{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|Assistant|><think>\\n' }}{% endif %}"""

THINKING = ("<think>", "</think>")
STYLES = {
    "chatml": Style(CHATML, ["<|im_start|>", "<|im_end|>"]),
    "llama2": Style(LLAMA_2, []),
    "llama3": Style(LLAMA_3, ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]),
    "gemma": Style(GEMMA, ["<start_of_turn>", "<end_of_turn>"]),
    "qwen3": Style(QWEN_3, ["<|im_start|>", "<|im_end|>"], THINKING),
    "r1": Style(DEEPSEEK_R1, ["<|end▁of▁turn|>"], ("<|User|>", "<|Assistant|>", *THINKING)),
}


def template_of(style, *, marked=False):
    """Published templates seldom have the tags from which transformers takes its masks."""
    tags = ("{% generation %}", "{% endgeneration %}") if marked else ("", "")
    return STYLES[style].template.replace("«", tags[0]).replace("»", tags[1])


def write_style(folder, style, kind="byte-level", **settings):
    _, special, ordinary = STYLES[style]
    settings = {"chat_template": template_of(style)} | settings
    return write_bpe(folder, kind, special, ordinary, **settings)


def turns(*contents):
    """A user's and the assistant's messages, in turn."""
    return [{"role": ("user", "assistant")[n % 2], "content": c} for n, c in enumerate(contents)]
