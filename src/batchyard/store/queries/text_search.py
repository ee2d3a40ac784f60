"""Pieces of SQL that look for a person's words, in any case. No word ever becomes SQL text."""

import re


class Parameters(dict[str, object]):
    def add(self, value: object) -> str:
        """Returns what stands for it in the SQL."""
        self[name := f"p{len(self)}"] = value
        return f":{name}"

    def contains(self, text: str, word: str) -> str:
        if word.isascii():
            pattern = "%" + re.sub("[%_!]", r"!\g<0>", word) + "%"
            return f"{text} LIKE {self.add(pattern)} ESCAPE '!'"
        # SQLite knows the cases of ASCII only.
        return f"{text} GLOB {self.add('*' + ''.join(map(_any_case, word)) + '*')}"

    def may_contain(self, document: str, word: str) -> str:
        """Rules most JSON out without parsing it."""
        is_escaped = not word.isprintable() or '"' in word or "\\" in word
        return "TRUE" if is_escaped else self.contains(document, word)


def commands_of(spec: str) -> str:
    """The command of a task and those of its gang's roles, one to a line."""
    return f"""(
        coalesce(json_extract({spec}, '$.commandLine'), '') || coalesce((
            SELECT char(10) || group_concat(json_extract(role.value, '$.commandLine'), char(10))
            FROM json_each({spec}, '$.gang.roles') AS role
        ), '')
    )"""


def _any_case(char: str) -> str:
    cases = {each for each in (char, char.lower(), char.upper()) if len(each) == 1}
    return f"[{''.join(cases)}]" if len(cases) > 1 or char in "*?[" else char
