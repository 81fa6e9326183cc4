"""Telling codes that are made of digits, such as postcodes, from numbers."""

from dpipe.ingest.profiles.profile import Profile

# One cell of 007 among amounts is a slip. So many with a leading zero are a habit.
LEAST_PADDED_SHARE = 0.05
SAME_WIDTH_SHARE = 0.9
# Months, days, hours and minutes are padded too, and are numbers.
LARGEST_CLOCK_NUMBER = 60


def are_digit_codes(profile: Profile) -> bool:
    """Whether leading zeros are common in the column, or bring its cells to one width."""
    if not (profile.padded and profile.whole and profile.low >= 0):
        return False
    width = len(profile.padded.text)
    if width == 2 and profile.high <= LARGEST_CLOCK_NUMBER:
        return False
    if profile.padded.count >= max(2, LEAST_PADDED_SHARE * profile.numbers):
        return True
    if profile.words is None:
        return profile.padded.count > 1 and profile.high < 10**width
    as_wide = sum(count for word, count in profile.words.items() if word.isdigit() and len(word) == width)
    return as_wide >= SAME_WIDTH_SHARE * profile.numbers
