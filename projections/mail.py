import smtplib


def send(subject):
    with smtplib.SMTP("localhost") as server:
        server.sendmail("bank@example.com", "loans@example.com", f"Subject: {subject}\n\n")
