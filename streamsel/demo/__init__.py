"""`streamsel demo`: the service's pipeline on generated news, with no broker."""
