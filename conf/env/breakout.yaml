game: breakout
