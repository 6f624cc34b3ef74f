"""A bank that one model can do, chosen by the gates alone. No reader is ever opened here."""
