"""What the name of a column or a variable says about it. Its values must bear that out."""

import functools
import re
from typing import Any

# Each must match the whole of a name's words (see `words`).
_PATTERNS = {
    "time": r"(.* )?(year|yr|day|doy|hour|minute|date|time|datetime|timestamp|datum|zeit|fecha)",
    # An axis only where it keeps rising or falling: a core's age is one, but not a patient's.
    "axis": r"(.* )?(times?|timestamp|date|years?|days?|hours?|minutes?|seconds?|secs?|weeks?|"
    r"months?|visit|elapsed|epoch|mjd|jd|age|depth)( .*)?|t|t (m?s|min|h)",
    "duration": r"(week|month|visit)s?|time .*|t",
    "year": r"(.* )?(year|yr|yy|yyyy|jahr|ann[ée]e|a[ñn]o|anno|jaar|år)|y",
    "month": r"(.* )?(month|monat|mois|mes|maand)|mon|mo|mm|mn|mnth|mth|m",
    "day": r"(.* )?(day|tag|jour|d[ií]a|dag)|day of month|dy|dd|da|d",
    "day of year": r"doy|yday|j ?day|jd|(julian |decimal )?day( of (the )?year)?|julian|ddd",
    "hour": r"(.* )?(hour|stunde|heure|hora|uur|time|hhmm(ss)?)( .*)?|hr|hh|h|hr ?mn",
    "minute": r"minutes?|min|mn|mm|mi",
    "second": r"seconds?|sec|ss",
    "longitude": r"(x|.* )?(lon|lng|longitude)s?( (rho|deg|dd|[tuv]))?|x?long( (deg|dd))?",
    "latitude": r"(x|.* )?(lat|latitude)s?( (rho|deg|dd|[tuv]))?",
    "level": r"(.* )?(depth|level|lev|height|altitude|elevation|elev)( c?m)?",
    "record": r"(sample|record|obs|observation|index|row|case|subject|member)s?",
    "mask": r"(.* )?(land|sea|ocean|land ?sea|lake|t) ?(binary )?mask|mask( rho)?|lsm",
    # In the name of a radiation, "dir" is short for "direct".
    "direction": r"(?!.*\b(\w*rad|radiation|solar|sw|par|ppfd)\b)"
    r"(.* )?(wd|wdir|mwd|winddir|dir|direction|richtung|azimuth|heading|bearing|cog)"
    r"( ?\d+ ?m?)?( (avg|mean|deg|degrees|true|from|to))*|dd|windrichtung",
    "percentage": r"(.* )?(rh|relh|relative humidity|rel ?hum|humidity|cloud (cover|area fraction))"
    r"( ?\d+ ?m?)?( (avg|mean|min|max|pct))?",
    # What a series is of.
    "subject": r"(.* )?(id|station|site|sensor|subject|patient|stn|staid|wmo|wban|well|plot|buoy|"
    r"gauge|location|device|serial|instrument|animal|cast|profile|core)"
    r"( (no|nr|name|code|number))?",
    "identifier": r"(.* )?(code|no|nr|number|index|row|sample|record|zip|postcode|zipcode|fips|"
    r"month)|ms|msec|unnamed \d+|(?!hum|turb|sol|flu|liqu|lip|ac|.*oid)\w{3,}id|",
    "remark": r"(.* )?(remarks?|comments?|notes?)|unnamed( \d+)?|",
    "flag": r"(.* )?(flags?|flg|q[cfn]|qa ?qc|qa|qflag|status|validity|"
    r"quality (code|level|flag|control))( .*)?",
}


@functools.lru_cache(2**12)
def words(name: str) -> str:
    """In lower case and without units: "patient id" for PatientID, "time" for Time (s)."""
    bare = re.sub(r"(?<=\S)\s*[(\[].*", "", name)
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", bare)
    return " ".join(re.findall(r"[^\W_]+", spaced)).lower()


def means(kind: str, name: Any) -> bool:
    return name is not None and re.fullmatch(_PATTERNS[kind], words(str(name))) is not None


def month_number(name: Any) -> int | None:
    """Of a month's name or its first letters, in English or in one of its neighbours' languages."""
    word = words(str(name))
    found = (k + 1 for k, pattern in enumerate(_MONTHS) if re.fullmatch(rf"({pattern})\w*", word))
    return next(found, None)


_MONTHS = (
    *("jan|jän|ene|gen", "feb|f[eé]v", "mar|mär|mrz|mrt", "apr|a[bv]r", "ma[yig]|mei", "jun|juin"),
    *("jul|juil", "aug|ago|ao[uû]", "se[pt]", "o[ck]t|out", "nov", "d[eé][cz]|dic"),
)
