game: pong
