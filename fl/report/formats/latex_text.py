"""Any text as ASCII that LaTeX prints as that text, with no further package."""

import re
import unicodedata

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_SYMBOLS = (
    "±pm ∓mp ≈approx ≃simeq ∼sim ≠neq ≡equiv ≤leq ≥geq ≪ll ≫gg ∝propto ×times ÷div ·cdot ⋅cdot "
    "∘circ •bullet ∗ast ⊕oplus ⊗otimes ⊙odot ⊥perp ‖Vert ∞infty ∂partial ∇nabla ∆Delta ∑Sigma "
    "∏Pi √surd ℓell ∈in ∉notin ⊂subset ⊆subseteq ∪cup ∩cap ∅emptyset ∀forall ∃exists ¬neg ∧wedge "
    "∨vee →rightarrow ←leftarrow ↔leftrightarrow ↑uparrow ↓downarrow ⇒Rightarrow ⟨langle ⟩rangle "
    "⌊lfloor ⌋rfloor ⌈lceil ⌉rceil ςvarsigma ★star"
)
_WORDS = (
    "\\textbackslash ~textasciitilde ^textasciicircum <textless >textgreater |textbar †dag ‡ddag "
    "§S ¶P ©copyright ®textregistered £pounds €texteuro °textdegree ‰textperthousand "
    "ßss øo ØO łl ŁL æae ÆAE œoe ŒOE ıi"
)
_SPECIAL = {
    **{char: "\\" + char for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # after a line break these would be its options
    **{
        char: f"$\\{name}$"
        for char, name in zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", _GREEK.split(), strict=True)
    },
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο‐‘’", "ABEZHIKMNOPTXo-`'", strict=True)),
    **{symbol[0]: f"$\\{symbol[1:]}$" for symbol in _SYMBOLS.split()},
    **{word[0]: f"\\{word[1:]}{{}}" for word in _WORDS.split()},
    **{"−": "$-$", "′": "$'$", "–": "--", "—": "---", "“": "``", "”": "''", "⁄": "/"},
}
_ACCENTS = {"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0304": "="}
_ACCENTS |= {"\u0306": "u", "\u0307": ".", "\u0308": '"', "\u030a": "r", "\u030b": "H"}
_ACCENTS |= {"\u030c": "v", "\u0323": "d", "\u0327": "c"}
_SCRIPTS = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}


def escape(text: str) -> str:
    """Turn text into ASCII that LaTeX prints as that text.

    A character that LaTeX's standard fonts lack, such as a Cyrillic or Chinese one, prints only
    under XeLaTeX or LuaLaTeX with a font that has it. pdfLaTeX prints `[?]` in its place.
    """
    plain = unicodedata.normalize("NFC", " ".join(text.split()))
    pieces = re.split("(?<=-)(?=-)", plain)  # LaTeX would join two hyphens into a dash.
    return "{}".join("".join(map(_character, piece)) for piece in pieces)


def font_advice(source: str) -> str:
    """Say what LaTeX needs to print all of this escaped text. It is empty if nothing is needed."""
    codes = dict.fromkeys(re.findall(r"\\Umathchar\\symbol\{(\d+)\}", source))
    if not codes:
        return ""
    return (
        f"pdflatex prints [?] for {''.join(chr(int(code)) for code in codes)}. Use xelatex or "
        r"lualatex, with \usepackage{fontspec} and \setmainfont for a font that has them, such as "
        "Noto Serif for Cyrillic or Noto Serif CJK SC for Chinese."
    )


def _character(char: str) -> str:
    if char in _SPECIAL or " " <= char <= "~":
        return _SPECIAL.get(char, char)
    base, *accents = list(unicodedata.normalize("NFD", char))
    if base.isascii() and base.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        return f"\\{_ACCENTS[accents[0]]}{{{base}}}"
    if (plain := unicodedata.normalize("NFKC", char)) != char:  # Such as … and ².
        script = _SCRIPTS.get(unicodedata.decomposition(char).split()[0], "")
        return f"{script}{{{escape(plain)}}}"
    return rf"\ifdefined\Umathchar\symbol{{{ord(char)}}}\else{{[?]}}\fi{{}}"
