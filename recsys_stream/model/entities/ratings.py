"""What a rating says, on a scale that nobody has told us."""

from recsys_stream.events.schema import LOW_RATING, MIDDLE_RATING, RATING
from recsys_stream.jit import brief_kernel, routine, step
from recsys_stream.model.storage.layout import Ratings

# Out of five stars, 4 and 5 are high and 1 and 2 low. A mean above that scale's moves both lines up.
LEAST_HIGH, HIGH_SHARE_OF_MEAN, LOW_SHARE_OF_HIGH = 3.5, 0.8, 0.65


@brief_kernel
def high_rating(mean: float) -> float:
    return max(LEAST_HIGH, HIGH_SHARE_OF_MEAN * mean)


@step
def verdict(ratings: Ratings, value: float) -> int:
    high = high_rating(ratings.sum / max(ratings.count, 1))
    return RATING if value >= high else LOW_RATING if value < LOW_SHARE_OF_HIGH * high else MIDDLE_RATING


@routine
def note(ratings: Ratings, value: float) -> int:
    """Returns the byte that stands for the value in a history: exact for the first 255 distinct values."""
    ratings.lowest = min(ratings.lowest, value) if ratings.count else value
    ratings.highest = max(ratings.highest, value) if ratings.count else value
    ratings.count += 1
    ratings.sum += value
    nearest = 1
    for code in range(1, ratings.distinct + 1):
        if abs(ratings.values[code] - value) < abs(ratings.values[nearest] - value):
            nearest = code
    if (ratings.distinct and ratings.values[nearest] == value) or ratings.distinct == len(ratings.values) - 1:
        return nearest
    ratings.distinct += 1
    ratings.values[ratings.distinct] = value
    return int(ratings.distinct)
