"""What a failure needs and how it is named: symptom, trigger, signature, title and priority."""
