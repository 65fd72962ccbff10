"""Named ASCII codes for the kernels. Numba compiles ``ord`` as a string operation, slowly."""

SPACE, QUOTE, HASH, ASTERISK, PLUS, COMMA, HYPHEN, PERIOD, SLASH = b' "#*+,-./'
LEFT_PARENTHESIS, RIGHT_PARENTHESIS, LESS_THAN, GREATER_THAN = b"()<>"
ZERO, NINE, UPPER_A, UPPER_Z, LOWER_S = b"09AZs"
